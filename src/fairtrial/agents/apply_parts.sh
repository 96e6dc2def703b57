# Applies each patch in the folder $1 to the working directory. Each patch changes one file.
#
# The image's checkout may hold edits and build output that were never committed, and a patch that was made with
# `git diff` repeats them. So nothing here resets or cleans the checkout, and a way that fails changes nothing.

scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT

is_applied() {
  git apply --reverse --check "$part" || patch --force --reverse --dry-run --fuzz=0 -p1 -i "$part"
}

# For a patch that was made against another commit. Git refuses this if the file has uncommitted edits.
merge_with_its_base() {
  cp "$(git rev-parse --git-dir)/index" "$scratch/index" || return
  GIT_INDEX_FILE=$scratch/index git update-index -q --refresh
  GIT_INDEX_FILE=$scratch/index git apply --3way "$part" && return
  if [ -n "$(GIT_INDEX_FILE=$scratch/index git ls-files --unmerged)" ]; then
    git checkout-index --force -- "$name"  # Take the conflict markers out again.
  fi
  return 1
}

# For a file that the image edited or made without committing it. The patch is applied to the committed version, and
# the result is merged with the image's. Where both change the same lines, the patch wins.
merge_with_uncommitted() {
  [ -f "$name" ] && git rev-parse --quiet --verify HEAD || return
  patched=$scratch/tree/$name
  rm -rf "$scratch/tree" && mkdir -p "$(dirname "$patched")" || return
  if git cat-file blob "HEAD:./$name" >"$scratch/committed"; then
    cp "$scratch/committed" "$patched"
  fi
  (cd "$scratch/tree" && GIT_CEILING_DIRECTORIES=$scratch git apply "$part") || return
  if [ ! -e "$patched" ]; then
    rm -- "$name"
    return
  fi
  if [ -s "$scratch/committed" ] && git merge-file --stdout --theirs -- "$name" "$scratch/committed" "$patched" >"$scratch/merged"; then
    cat "$scratch/merged" >"$name" || return
  else
    cat "$patched" >"$name" || return  # A new file or a binary one cannot be merged.
  fi
  if [ -x "$patched" ]; then
    chmod +x -- "$name"
  fi
}

apply_with_fuzz() {
  patch --batch --forward --fuzz=5 --no-backup-if-mismatch -p1 -i "$part" "$@"
}

for part in "$1"/*; do
  name=$(git apply --numstat -z "$part" 2>/dev/null | tr -d '\0' | cut -f 3-)
  if git apply "$part" 2>/dev/null; then
    echo "Applied: $name"
  elif is_applied >/dev/null 2>&1; then
    echo "Already in the image: $name"
  elif merge_with_its_base >/dev/null 2>&1 || merge_with_uncommitted >/dev/null 2>&1; then
    echo "Merged: $name"
  elif apply_with_fuzz --dry-run >/dev/null 2>&1; then
    apply_with_fuzz || exit
  else
    if command -v git >/dev/null; then git apply --check "$part"; else apply_with_fuzz --dry-run; fi
    exit 1
  fi
done

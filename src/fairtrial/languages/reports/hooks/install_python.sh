# Makes every Python 3 in the sandbox load the hooks folder's sitecustomize.py. It runs as root.
#
# Python has PREFIX/lib/python3X.zip on its path whether or not that exists: in every virtualenv, with -I, for every
# user, and whatever PYTHONPATH says. So a link of that name to the hooks folder reaches them all.
hooks=@HOOKS@
task_path=$PATH
PATH=/usr/sbin:/usr/bin:/sbin:/bin

link_into() {
  for landmark in "$1"/lib/python3.*/os.py "$1"/lib64/python3.*/os.py; do
    [ -f "$landmark" ] || continue
    library=${landmark%/os.py}
    archive=${library%/*}/python3${library##*.}.zip
    [ -e "$archive" ] || ln -s "$hooks" "$archive" && continue
    # An ordinary user cannot write to the system folders that stand in for an image.
    user_site=$HOME/.local/lib/${library##*/}/site-packages
    mkdir -p "$user_site" && ln -s "$hooks/sitecustomize.py" "$user_site/usercustomize.py"
  done
}

for prefix in /usr /usr/local /opt/* /opt/*/envs/* /opt/*/versions/* /opt/python/* /*conda* /*conda*/envs/*; do
  link_into "$prefix"
done
for home in /root /home/*; do
  for prefix in "$home"/*conda* "$home"/miniforge* "$home"/*/envs/* "$home"/.conda/envs/* \
    "$home"/.pyenv/versions/* "$home"/.local/share/uv/python/*; do
    link_into "$prefix"
  done
done
# A Python in any other place is found through the commands and the virtualenvs that point to it.
IFS=:
for folder in $task_path .venv/bin venv/bin /opt/*/bin; do
  case $folder in /bin | /usr/bin | /usr/local/bin) continue ;; esac
  [ -e "$folder/python3" ] && program=$(readlink -f "$folder/python3") && link_into "${program%/bin/*}"
done
exit 0

// Preloaded into every Node process of a quiet verifier. It has Jest and Mocha name each test.
const program = process.argv[1] || "";
const add = (...options) => {
  const end = process.argv.indexOf("--");
  process.argv.splice(end < 0 ? process.argv.length : end, 0, ...options);
};
if (/\/jest(\.js)?$/.test(program)) {
  process.argv = process.argv.filter((each) => !/^--(no-verbose|verbose=false)$/.test(each));
  add("--verbose=true");
} else if (/\/_?mocha(\.js)?$/.test(program)) {
  add("--reporter", "spec");
}

// Small functions, so that many samples fall in prologues and epilogues.
function inner(x) { return (x * 31 + 7) | 0; }
function middle(x) { return inner(x) ^ inner(x + 1); }
function outer(x) {
  for (let i = 0; i < 1000; i++) x = (x + middle(x)) | 0;
  return x;
}
function main() {
  for (let x = 1; ; ) x = outer(x);
}
require("fs").writeSync(1, "ready\n");
main();

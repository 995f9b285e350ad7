// Keeps V8 compiling, deoptimising, throwing and collecting for a number of milliseconds.
const end = Date.now() + Number(process.argv[2]);
for (let round = 0; Date.now() < end; round++) {
    const sum = new Function("a", `let s = ${round}; for (const x of a) s += x.v; return s;`);
    const items = Array.from({length: 500}, (_, v) => ({v}));
    for (let i = 0; i < 300; i++)
        sum(items);
    sum([{v: "text", other: round}]);
    items.sort((a, b) => b.v - a.v);
    JSON.parse(JSON.stringify(items).replace(/\d+/g, digits => digits.length));
    try {
        (function descend() { descend(); })();
    } catch {}
}

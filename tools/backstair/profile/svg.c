/* A flame graph that needs no other file. It is whole without its script, which adds zooming and
 * searching. */
#include "profile/output.h"

enum { WIDTH = 1200, MARGIN = 10, INNER = WIDTH - 2 * MARGIN, ROW = 17, TOP = 76 };
enum { SHADES = 4, FEWEST_CHARACTERS = 3, BOXES_TO_A_PIXEL = 2 };
#define CHARACTER_WIDTH 6.7
#define PADDING 4.0

static const char style[] =
    "<defs><pattern id='hatch' width='6' height='6' patternUnits='userSpaceOnUse'"
    " patternTransform='rotate(45)'><rect width='2' height='6' fill='#fff' opacity='.75'/>"
    "</pattern></defs>\n"
    "<style>text{font:11px 'DejaVu Sans Mono',Menlo,Consolas,monospace;fill:#1a1a1a;"
    "white-space:pre}\n"
    "#title{font-size:15px;font-weight:bold}#boxes g,#search{cursor:pointer}\n"
    "#boxes g>:nth-child(2){stroke:#fff;stroke-width:.5}\n"
    "#search{text-decoration:underline}#boxes g:hover>:nth-child(2){stroke:#000}\n"
    ".n0{fill:#f4a259}.n1{fill:#f6b26b}.n2{fill:#ef9350}.n3{fill:#f8c17f}\n"
    ".j0{fill:#6cc58c}.j1{fill:#82d09c}.j2{fill:#5dbb80}.j3{fill:#97d9ac}\n"
    ".k0{fill:#82aee6}.k1{fill:#96bcec}.k2{fill:#72a2e0}.k3{fill:#a9c8f0}\n"
    ".o0,.o1,.o2,.o3{fill:#cfcfcf}.guessed{fill:url(#hatch)}.found>:nth-child(2){fill:#e879f9}\n"
    "</style>\n";

/* It never makes markup of a name. */
static const char script[] =
    "<script><![CDATA[\n"
    "const [margin, inner, charWidth] = [10, 1180, 6.7];\n"
    "const get = (node, name) => Number(node.getAttribute(name));\n"
    "const span = rect => ({rect, x: get(rect, 'x'), width: get(rect, 'width')});\n"
    "const boxes = [...document.querySelectorAll('#boxes g')].map(group => {\n"
    "  const parts = [...group.querySelectorAll('rect')].map(span);\n"
    "  return {...parts[0], group, parts, text: group.querySelector('text'),\n"
    "    name: group.firstChild.textContent.replace(/ \\([^(]*\\)$/, '')};\n"
    "});\n"
    "function zoom(to) {\n"
    "  const place = x => margin + Math.max(0, Math.min(inner, (x - to.x) * inner / to.width));\n"
    "  for (const box of boxes) {\n"
    "    for (const {rect, x, width} of box.parts) {\n"
    "      rect.setAttribute('x', place(x));\n"
    "      rect.setAttribute('width', place(x + width) - place(x));\n"
    "    }\n"
    "    const room = Math.floor((get(box.rect, 'width') - 4) / charWidth), name = [...box.name];\n"
    "    box.text.setAttribute('x', place(box.x) + 3);\n"
    "    box.text.textContent = name.length <= room ? box.name\n"
    "      : room < 3 ? '' : name.slice(0, room - 1).join('') + '\\u2026';\n"
    "  }\n"
    "}\n"
    "function search(part) {\n"
    "  let end = 0, width = 0;\n"
    "  for (const box of [...boxes].sort((a, b) => a.x - b.x)) {\n"
    "    if (!box.group.classList.toggle('found', part != '' && box.name.includes(part)))\n"
    "      continue;\n"
    "    width += Math.max(0, box.x + box.width - Math.max(end, box.x));\n"
    "    end = Math.max(end, box.x + box.width);\n"
    "  }\n"
    "  document.getElementById('search').textContent =\n"
    "    part ? `${part}: ${(100 * width / inner).toFixed(1)}%` : 'Search';\n"
    "}\n"
    "for (const box of boxes)\n"
    "  box.group.onclick = () => zoom(box);\n"
    "document.getElementById('search').onclick = () => search(prompt('Part of a name') || '');\n"
    "]]></script>\n";

/* It counts in samples from the left. */
typedef struct box {
    const label *what;
    uint32_t level;
    uint64_t start, end;
    uint64_t guessed, first_guessed;
} box;

typedef struct drawing {
    FILE *out;
    uint64_t total;
    uint32_t top_level;
    bks_writer open, boxes;
} drawing;

static void close_boxes(drawing *d, uint32_t kept, uint64_t end) {
    while (BKS_ITEM_COUNT(d->open, box) > kept) {
        d->open.size -= sizeof(box);
        box *last = (box *)(d->open.data + d->open.size);
        last->end = end;
        if ((end - last->start) * INNER * BOXES_TO_A_PIXEL < d->total)
            continue;
        *(box *)cli_append(&d->boxes, sizeof *last) = *last;
        d->top_level = (uint32_t)bks_max(d->top_level, last->level);
    }
}

static void lay_out(drawing *d, const bks_writer *branches) {
    uint64_t at = 0;
    BKS_FOR_EACH (branch, p, *branches) {
        uint32_t kept = at ? branches_shared(p, p - 1) : 0;
        close_boxes(d, kept, at);
        for (uint32_t i = kept; i < p->depth; i++)
            *(box *)cli_append(&d->open, sizeof(box)) = (box){p->labels[i], i + 1, at, 0, 0, 0};
        BKS_FOR_EACH (box, b, d->open) {
            if (b->level > p->guessed)
                break;
            if (!b->guessed)
                b->first_guessed = at;
            if (b->what->kind != FRAME_NOTE)
                b->guessed += p->samples;
        }
        at += p->samples;
    }
    close_boxes(d, 0, at);
}

static bool begins_character(char byte) { return ((uint8_t)byte & 0xc0) != 0x80; }

/* A name of over `room` characters ends in an ellipsis. */
static void write_name(FILE *out, const atom *name, size_t room) {
    size_t count = 0;
    for (const char *at = name->chars; *at && count <= room; at++)
        count += begins_character(*at);
    bool is_cut = count > room;
    if (is_cut && room < FEWEST_CHARACTERS)
        return;
    count = 0;
    for (const char *at = name->chars; *at; at++) {
        count += begins_character(*at);
        if (is_cut && count == room)
            break;
        if (*at == '<')
            (void)fputs("&lt;", out);
        else if (*at == '>')
            (void)fputs("&gt;", out);
        else if (*at == '&')
            (void)fputs("&amp;", out);
        else
            (void)fputc(*at, out);
    }
    if (is_cut)
        (void)fputs("&#8230;", out);
}

static double pixels(const drawing *d, uint64_t samples) {
    return (double)INNER * (double)samples / (double)d->total;
}

static void write_rectangle(FILE *out, const char *class, double x, uint32_t y, double width) {
    (void)fprintf(out, "<rect class='%s' x='%.3f' y='%" PRIu32 "' width='%.3f' height='%d'/>",
                  class, x, y, width, ROW - 1);
}

static void write_tip(const drawing *d, const box *b) {
    static const char *const kinds[] = {
        [FRAME_NATIVE] = "", [FRAME_JIT] = "JIT, ", [FRAME_KERNEL] = "kernel, ", [FRAME_NOTE] = ""};
    uint64_t samples = b->end - b->start;
    (void)fputs("<title>", d->out);
    write_name(d->out, b->what->name, SIZE_MAX);
    (void)fprintf(d->out, " (%s%" PRIu64 " %s, %.1f%%", kinds[b->what->kind], samples,
                  samples == 1 ? "sample" : "samples", 100 * pixels(d, samples) / (double)INNER);
    if (b->guessed)
        (void)fprintf(d->out, ", %" PRIu64 " guessed", b->guessed);
    (void)fputs(")</title>", d->out);
}

static void write_box(const drawing *d, const box *b) {
    enum { BASELINE = 12 };
    const atom *name = b->what->name;
    const char class[] = {"njko"[b->what->kind],
                          (char)('0' + (bks_hash_bytes(name->chars, name->length) >> 32) % SHADES),
                          0};
    double x = (double)MARGIN + pixels(d, b->start), width = pixels(d, b->end - b->start);
    uint32_t y = TOP + (d->top_level - b->level) * ROW;
    (void)fputs("<g>", d->out);
    write_tip(d, b);
    write_rectangle(d->out, class, x, y, width);
    if (b->guessed)
        write_rectangle(d->out, "guessed", (double)MARGIN + pixels(d, b->first_guessed), y,
                        pixels(d, b->guessed));
    (void)fprintf(d->out, "<text x='%.1f' y='%" PRIu32 "'>", x + 3, y + BASELINE);
    write_name(d->out, name, width > PADDING ? (size_t)((width - PADDING) / CHARACTER_WIDTH) : 0);
    (void)fputs("</text></g>\n", d->out);
}

static void write_heading(FILE *out, const caption *about) {
    enum { LONGEST_TITLE = 110, KEY_Y = 48, KEY_WIDTH = 90, SWATCH = 24 };
    static const char *const keys[][2] = {
        {"n0", "native"}, {"j0", "JIT"}, {"k0", "kernel"}, {"n0", "guessed"}};
    (void)fprintf(out, "<text id='title' x='%d' y='22'>", MARGIN);
    write_name(out, about->subject, LONGEST_TITLE);
    (void)fprintf(out, "</text>\n<text x='%d' y='40'>%s</text>\n", MARGIN, about->summary);
    for (size_t i = 0; i < BKS_COUNT(keys); i++) {
        double x = (double)(MARGIN + i * KEY_WIDTH);
        write_rectangle(out, keys[i][0], x, KEY_Y, SWATCH);
        if (i + 1 == BKS_COUNT(keys))
            write_rectangle(out, "guessed", x, KEY_Y, SWATCH);
        (void)fprintf(out, "<text x='%.0f' y='60'>%s</text>\n", x + (double)SWATCH + 5, keys[i][1]);
    }
    (void)fprintf(out, "<text id='search' x='%d' y='60' text-anchor='end'>Search</text>\n",
                  WIDTH - MARGIN);
}

void svg_write(tally *t, const caption *about, FILE *out) {
    bks_writer branches = branches_of(t, false);
    drawing d = {.out = out};
    BKS_FOR_EACH (branch, p, branches)
        d.total += p->samples;
    lay_out(&d, &branches);
    uint32_t height = TOP + (d.top_level + 1) * ROW + MARGIN;
    (void)fprintf(out,
                  "<?xml version='1.0' encoding='UTF-8'?>\n"
                  "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%" PRIu32
                  "' viewBox='0 0 %d %" PRIu32 "'>\n%s<rect width='100%%' height='100%%'"
                  " fill='#fff'/>\n",
                  WIDTH, height, WIDTH, height, style);
    write_heading(out, about);
    (void)fputs("<g id='boxes'>\n", out);
    const label all = {tally_text(t, "all"), FRAME_NOTE, 0};
    if (d.total)
        write_box(&d, &(box){.what = &all, .end = d.total});
    BKS_FOR_EACH (box, b, d.boxes)
        write_box(&d, b);
    (void)fprintf(out, "</g>\n%s</svg>\n", script);
    bks_writer_deinit(&branches);
    bks_writer_deinit(&d.open);
    bks_writer_deinit(&d.boxes);
}

"""The toy kernel's kallsyms in each of its forms."""

from kit import add
from programs import named
from toys import Toy, build_toy

build = build_toy("x86_64")
for form in ("absolute", "absolute_per_cpu", "from_base", "from_place"):
    toy = Toy(build, home=0).add_kallsyms(form)
    # Tables are read by whole pages, and each token as 512 bytes.
    size = toy.spare - build.at["_stext"] + 512
    text = "".join(f"{key}={value}\n" for key, value in toy.info.items() if "SYMBOL" in key)
    add(form, bytes(toy.ram[:size + -size % 4096]), named("vmcoreinfo", text.encode()))

"""Objects and libraries for both CPUs, with plain pointers and with chained fixups."""

from kit import add, run
from programs import compile_sites, read

for arch in ("x86_64", "arm64"):
    sites = compile_sites("sites.o", f"{arch}-apple-macosx13")
    add(f"{arch}-object", read(sites))
    for option in ("-fixup_chains", "-no_fixup_chains"):
        run("ld64.lld-19", "-dylib", "-arch", arch, "-platform_version", "macos", "13.0", "13.0",
            "-no_adhoc_codesign", option, sites, "-o", "library")
        add(arch + option, read("library"))

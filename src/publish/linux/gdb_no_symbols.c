/* Takes the place of gdb_symbols.c in the shared library. */
__attribute__((visibility("hidden"))) const char bks_gdb_symbols_anchor = 0;

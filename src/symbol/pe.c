#include "symbol/sources.h"

const bks_symbol_provider bks_pe_symbols = {.size = sizeof bks_pe_symbols};

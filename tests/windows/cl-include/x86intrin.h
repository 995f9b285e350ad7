/* In place of clang's, which its <intrin.h> includes, and which takes a second to compile. */
#pragma GCC system_header
#include <xmmintrin.h>

unsigned long long _xgetbv(unsigned int index);

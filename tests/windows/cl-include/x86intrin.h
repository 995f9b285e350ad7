/* In place of clang's, which its <intrin.h> includes, and which takes a second to compile. */
#pragma GCC system_header
#define _MM_HINT_T0 1

typedef long long __m64;
void _mm_prefetch(const char *address, int hint);
unsigned long long _xgetbv(unsigned int index);

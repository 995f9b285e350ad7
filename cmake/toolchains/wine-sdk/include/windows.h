/* Wine's <windows.h>, and what it leaves out of Microsoft's. */
#pragma once

#ifdef __clang__ /* for which Wine defines this, though it is built in */
#define _InterlockedCompareExchange128 wine_compare_exchange_128
#endif
#include_next <windows.h>
#undef _InterlockedCompareExchange128

#define EXCEPTION_UNWINDING 2

EXTERN_C WINBASEAPI BOOL WINAPI SetThreadStackGuarantee(ULONG *size);
EXTERN_C NTSYSAPI WORD WINAPI RtlCaptureStackBackTrace(ULONG skip, ULONG capacity, void **frames,
                                                       ULONG *hash);
EXTERN_C NTSYSAPI void *WINAPI RtlPcToFileHeader(void *pc, void **base);

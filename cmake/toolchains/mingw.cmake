# Cross-builds for 64-bit Windows with mingw-w64's gcc.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR x86_64)
set(BKS_MINGW x86_64-w64-mingw32)

if(NOT CMAKE_C_COMPILER)
    set(CMAKE_C_COMPILER ${BKS_MINGW}-gcc)
    set(CMAKE_CXX_COMPILER ${BKS_MINGW}-g++)
endif()
set(CMAKE_RC_COMPILER ${BKS_MINGW}-windres)

# Wine's dbghelp reads DWARF up to version 4.
set(CMAKE_C_FLAGS_RELWITHDEBINFO_INIT -gdwarf-4)
set(CMAKE_CXX_FLAGS_RELWITHDEBINFO_INIT -gdwarf-4)
# The compiler's run-time DLLs are not on a Windows machine.
foreach(kind EXE SHARED MODULE)
    set(CMAKE_${kind}_LINKER_FLAGS_INIT "-static ${BKS_MINGW_LINKER_FLAGS}")
endforeach()

set(CMAKE_FIND_ROOT_PATH /usr/${BKS_MINGW})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(ENV{PKG_CONFIG_LIBDIR} /usr/${BKS_MINGW}/lib/pkgconfig)
add_compile_options("$<$<COMPILE_LANGUAGE:C>:SHELL:-include stdio.h>")

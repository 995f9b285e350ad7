# Cross-builds for 64-bit Windows with clang and lld, against mingw-w64's headers and libraries.
find_program(CMAKE_C_COMPILER NAMES clang-19 clang REQUIRED)
find_program(CMAKE_CXX_COMPILER NAMES clang++-19 clang++ REQUIRED)
foreach(language C CXX ASM)
    set(CMAKE_${language}_COMPILER_TARGET x86_64-w64-windows-gnu)
endforeach()
set(BKS_MINGW_LINKER_FLAGS -fuse-ld=lld)
include(${CMAKE_CURRENT_LIST_DIR}/mingw.cmake)

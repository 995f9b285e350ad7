# Builds for 64-bit Windows with clang-cl and lld-link, on Windows or elsewhere. Microsoft's headers
# and libraries come from the first of these:
#
#   1. -DBKS_WINSYSROOT=FOLDER, which holds "VC/Tools/MSVC" and "Windows Kits/10";
#   2. the variables INCLUDE and LIB, as in a developer prompt, or on Windows the installed ones;
#   3. Wine's stand-ins for them; see wine-sdk/sdk.cmake.
if(NOT CMAKE_HOST_WIN32)
    set(CMAKE_SYSTEM_NAME Windows)
    set(CMAKE_SYSTEM_PROCESSOR AMD64)
endif()

# The other tools of the same release lie beside the compiler's real file.
find_program(BKS_CLANG_CL NAMES clang-cl-19 clang-cl REQUIRED)
get_filename_component(bks_llvm ${BKS_CLANG_CL} REALPATH)
get_filename_component(bks_llvm ${bks_llvm} DIRECTORY)
find_program(CMAKE_LINKER lld-link HINTS ${bks_llvm} REQUIRED)
find_program(CMAKE_AR llvm-lib HINTS ${bks_llvm} REQUIRED)
find_program(CMAKE_RC_COMPILER NAMES llvm-rc rc HINTS ${bks_llvm} REQUIRED)
find_program(CMAKE_ASM_MASM_COMPILER NAMES ml64 llvm-ml HINTS ${bks_llvm} REQUIRED)
if(CMAKE_ASM_MASM_COMPILER MATCHES "llvm-ml[^/]*$")
    set(CMAKE_ASM_MASM_FLAGS_INIT -m64)
endif()
foreach(language C CXX)
    if(NOT CMAKE_${language}_COMPILER)
        set(CMAKE_${language}_COMPILER ${BKS_CLANG_CL})
    endif()
    # ccache 4.7 follows the link from clang-cl to clang, and then misreads the options.
    set(bks_launcher CMAKE_${language}_COMPILER_LAUNCHER)
    if(NOT CMAKE_HOST_WIN32 AND "${${bks_launcher}};$ENV{${bks_launcher}}" MATCHES "[^;]*ccache")
        set(${bks_launcher} env CCACHE_COMPILERTYPE=clang-cl ${CMAKE_MATCH_0})
    endif()
endforeach()

set(BKS_WINSYSROOT "" CACHE PATH "A folder with Microsoft's C library and Windows SDK")
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES BKS_CLANG_CL BKS_WINSYSROOT)
set(bks_compile_flags "")
set(bks_link_flags "")
if(BKS_WINSYSROOT)
    set(bks_compile_flags "/winsysroot \"${BKS_WINSYSROOT}\"")
    set(bks_link_flags "\"/winsysroot:${BKS_WINSYSROOT}\"")
elseif(NOT CMAKE_HOST_WIN32 AND NOT (DEFINED ENV{INCLUDE} AND DEFINED ENV{LIB}))
    include(${CMAKE_CURRENT_LIST_DIR}/wine-sdk/sdk.cmake)
endif()

if(NOT CMAKE_HOST_WIN32)
    string(APPEND bks_link_flags " /manifest:no") # that would take Microsoft's mt.exe
    # Nothing of the host's may be found, but for programs.
    list(APPEND CMAKE_FIND_ROOT_PATH ${CMAKE_CURRENT_LIST_DIR}/wine-sdk)
    set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
    foreach(kind LIBRARY INCLUDE PACKAGE)
        set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
    endforeach()
endif()
foreach(language C CXX)
    set(CMAKE_${language}_FLAGS_INIT "--target=x86_64-pc-windows-msvc ${bks_compile_flags}")
endforeach()
foreach(kind EXE SHARED MODULE)
    set(CMAKE_${kind}_LINKER_FLAGS_INIT "${bks_link_flags}")
endforeach()

# Debian's cross compiler for AArch64 Linux. Programs run under qemu-user.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
list(APPEND CMAKE_FIND_ROOT_PATH /usr/aarch64-linux-gnu)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)

set(BKS_ARM64_ROOT "" CACHE PATH "A folder with Debian's arm64 packages unpacked, for the adapters")
if(BKS_ARM64_ROOT)
    list(APPEND CMAKE_FIND_ROOT_PATH ${BKS_ARM64_ROOT})
    # The linker also wants the libraries that those libraries need.
    set(bks_folders
        ${BKS_ARM64_ROOT}/usr/lib/aarch64-linux-gnu:${BKS_ARM64_ROOT}/lib/aarch64-linux-gnu)
    set(CMAKE_EXE_LINKER_FLAGS_INIT "\"-Wl,-rpath-link,${bks_folders}\"")
endif()

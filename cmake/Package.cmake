# What `cpack` makes: a .deb on Linux and a zip on Windows.
set(CPACK_PACKAGE_VENDOR "The backstair project")
set(CPACK_PACKAGE_CONTACT "The backstair project" CACHE STRING "The .deb's Maintainer field")
set(CPACK_PACKAGE_DESCRIPTION
    "A C library and command that walk stacks through code with no file behind it:
JIT output, and kernel modules in a memory dump. This package also holds the
headers and the static libraries.")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/Staged.cmake)
set(CPACK_BKS_STRIP ${CMAKE_STRIP})
set(CPACK_PACKAGE_FILE_NAME backstair-${PROJECT_VERSION}-${BKS_HOST_OS}-${BKS_HOST_CPU})
set(CPACK_SOURCE_IGNORE_FILES "^${PROJECT_SOURCE_DIR}/(build|\\.git)" /__pycache__/)

if(BKS_HOST_OS STREQUAL "windows")
    set(CPACK_GENERATOR ZIP)
else()
    set(CPACK_GENERATOR DEB)
    set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
    set(CPACK_DEBIAN_PACKAGE_SECTION devel)
    set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
    set(CPACK_DEBIAN_PACKAGE_DEPENDS libarchive13) # loaded on demand, so not seen by the above
    # Likewise, for --symbol-server and for compressed sections.
    set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libcurl4, libdeflate0, libzstd1")
    string(REPLACE x86_64 amd64 CPACK_DEBIAN_PACKAGE_ARCHITECTURE ${BKS_HOST_CPU})
    string(REPLACE aarch64 arm64 CPACK_DEBIAN_PACKAGE_ARCHITECTURE
           ${CPACK_DEBIAN_PACKAGE_ARCHITECTURE})
    if(TARGET backstair_llvm)
        set(CPACK_DEBIAN_PACKAGE_SUGGESTS llvm-${llvm_version}-dev)
    endif()

    # CPack's own shlibs file would claim libunwind for the stand-in.
    set(shlibs "")
    foreach(suffix "" -kernel -libdw -llvm)
        string(REPLACE - _ target "backstair${suffix}")
        if(NOT suffix OR TARGET ${target})
            string(APPEND shlibs "libbackstair${suffix} ${PROJECT_VERSION_MAJOR} "
                                 "backstair (>= ${PROJECT_VERSION})\n")
        endif()
    endforeach()
    file(WRITE ${generated}/shlibs "${shlibs}")
    set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${generated}/shlibs)
    set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
endif()
include(CPack)

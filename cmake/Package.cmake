# What `cpack` makes: a zip on Windows, and on Linux a .deb for each component of the install.
set(CPACK_PACKAGE_VENDOR "The backstair project")
set(CPACK_PACKAGE_CONTACT "The backstair project" CACHE STRING "The .deb's Maintainer field")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/Staged.cmake)
set(CPACK_BKS_STRIP ${CMAKE_STRIP})
set(CPACK_BKS_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_PACKAGE_FILE_NAME backstair-${PROJECT_VERSION}-${BKS_HOST_OS}-${BKS_HOST_CPU})
set(CPACK_SOURCE_IGNORE_FILES "^${PROJECT_SOURCE_DIR}/(build|\\.git)" /__pycache__/)

# Names a package, and the libraries for which others may depend on it. CPack's own shlibs file
# would claim libunwind for the stand-in.
function(bks_describe_deb package libraries description)
    set(shlibs "")
    foreach(library ${libraries})
        string(REPLACE - _ target ${library})
        if(library STREQUAL "backstair" OR TARGET ${target})
            string(APPEND shlibs
                   "lib${library} ${PROJECT_VERSION_MAJOR} ${package} (>= ${PROJECT_VERSION})\n")
        endif()
    endforeach()
    file(WRITE ${generated}/${package}/shlibs "${shlibs}")
    string(REPLACE - _ component ${package})
    string(TOUPPER CPACK_DEBIAN_${component} prefix)
    set(${prefix}_PACKAGE_NAME ${package} PARENT_SCOPE)
    set(${prefix}_DESCRIPTION "${description}" PARENT_SCOPE)
    set(${prefix}_PACKAGE_CONTROL_EXTRA ${generated}/${package}/shlibs PARENT_SCOPE)
endfunction()

if(BKS_HOST_OS STREQUAL "windows")
    set(CPACK_GENERATOR ZIP)
else()
    set(CPACK_GENERATOR DEB)
    set(CPACK_DEB_COMPONENT_INSTALL ON)
    set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
    set(CPACK_DEBIAN_PACKAGE_SECTION devel)
    set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
    string(REPLACE x86_64 amd64 CPACK_DEBIAN_PACKAGE_ARCHITECTURE ${BKS_HOST_CPU})
    string(REPLACE aarch64 arm64 CPACK_DEBIAN_PACKAGE_ARCHITECTURE
           ${CPACK_DEBIAN_PACKAGE_ARCHITECTURE})
    set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

    bks_describe_deb(backstair "backstair;backstair-kernel;backstair-libdw"
        "A C library and command that walk stacks through code with no file behind it:
JIT output, and kernel modules in a memory dump. This package also holds the
headers and the static libraries.")
    # These are loaded on demand, so dpkg-shlibdeps does not see them.
    set(CPACK_DEBIAN_BACKSTAIR_PACKAGE_DEPENDS libarchive13)
    set(CPACK_DEBIAN_BACKSTAIR_PACKAGE_RECOMMENDS "libcurl4, libdeflate0, libzstd1")

    if(TARGET backstair_llvm)
        bks_describe_deb(backstair-llvm backstair-llvm
            "The adapter that attaches backstair to LLVM's JITs, and backstair-lli.")
        set(CPACK_DEBIAN_BACKSTAIR_PACKAGE_SUGGESTS backstair-llvm)
        set(CPACK_DEBIAN_BACKSTAIR_LLVM_PACKAGE_DEPENDS "backstair (= ${PROJECT_VERSION})")
        set(CPACK_DEBIAN_BACKSTAIR_LLVM_PACKAGE_SUGGESTS llvm-${llvm_version}-dev)
        # Release 1.0 had these files in the one package. dpkg unpacks before it checks Depends, so
        # only Breaks keeps this adapter off that release's core.
        set(CPACK_DEBIAN_BACKSTAIR_LLVM_PACKAGE_REPLACES "backstair (<< 1.1)")
        set(CPACK_DEBIAN_BACKSTAIR_LLVM_PACKAGE_BREAKS "backstair (<< 1.1)")
        set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
    endif()
endif()
include(CPack)

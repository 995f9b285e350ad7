# backstair-llvm is built against one LLVM: the one that BKS_LLVM_CONFIG names, or the newest found.
# LLVM's own CMake package can be loaded once only, and the tests need several releases.

set(BKS_LLVM_CONFIG "" CACHE FILEPATH "The llvm-config of the LLVM to build against")
unset(BKS_LLVM_RELEASES CACHE)

bks_host_sources(sources)
add_library(backstair_llvm_link OBJECT ${sources})
target_include_directories(backstair_llvm_link PRIVATE .)
target_link_libraries(backstair_llvm_link PRIVATE backstair_private)
set_target_properties(backstair_llvm_link PROPERTIES C_VISIBILITY_PRESET hidden)
bks_set_warnings(backstair_llvm_link)

include(Releases.cmake)
set(config ${BKS_LLVM_CONFIG})
if(NOT config AND NOT CMAKE_CROSSCOMPILING)
    bks_llvm_find(config 22 21 20 19 18 17 16 15 14)
endif()
include(CheckLanguage)
if(config)
    check_language(CXX)
endif()
if(NOT config OR NOT CMAKE_CXX_COMPILER)
    bks_report_part("LLVM adapter" OFF "llvm-N-dev, from 14 to 22, and a C++ compiler")
    return()
endif()

enable_language(CXX)
if(BKS_MICROSOFT_ABI)
    bks_embed_debug_information(CXX)
endif()
bks_llvm_add_adapter(backstair_llvm ${config})
get_target_property(version backstair_llvm_headers BKS_LLVM_VERSION)
bks_report_part("LLVM adapter (LLVM ${version})" ON "")
bks_name_library(backstair_llvm backstair-llvm llvm)

# For a program that links LLVM statically, and so brings LLVM's libraries itself.
add_library(backstair_llvm_static STATIC $<TARGET_OBJECTS:backstair_llvm_engine>
            $<TARGET_OBJECTS:backstair_llvm_link>)
set_target_properties(backstair_llvm_static PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(backstair_llvm_static PUBLIC backstair::static)
bks_name_library(backstair_llvm_static backstair-llvm llvm_static)

# The tests run on several releases. Each is backstair::llvm-N, and BKS_LLVM_RELEASES lists them.
add_library(backstair::llvm-${version} ALIAS backstair_llvm)
set(releases ${version})
if(BKS_BUILD_TESTS AND NOT BKS_SANITIZE AND NOT CMAKE_CROSSCOMPILING AND NOT WIN32)
    set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
    foreach(release 14 16 19 22)
        bks_llvm_find(other ${release})
        if(other AND NOT release EQUAL version)
            bks_llvm_add_adapter(backstair_llvm_${release} ${other})
            target_compile_options(backstair_llvm_${release}_engine PRIVATE -O0)
            add_library(backstair::llvm-${release} ALIAS backstair_llvm_${release})
            list(APPEND releases ${release})
        endif()
    endforeach()
endif()
set(BKS_LLVM_RELEASES ${releases} CACHE INTERNAL "")

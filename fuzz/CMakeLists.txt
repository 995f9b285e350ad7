# Each NAME.c here is a libFuzzer target, built as <build>/fuzz/bin/fuzz_NAME. If there is a
# NAME.cmake, it may add to ${fuzzer}, or call bks_fuzzer_needs().

if(NOT CMAKE_C_COMPILER_ID STREQUAL "Clang" OR CMAKE_CROSSCOMPILING)
    bks_report_part("fuzzers" OFF "a native build with clang")
    return()
endif()
bks_report_part("fuzzers" ON "")

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzz/bin)
include_directories(${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests ${CMAKE_CURRENT_SOURCE_DIR})
add_compile_options(-Wall -Wextra -fno-strict-aliasing $<$<BOOL:${BKS_WERROR}>:-Werror>)

# Each program takes in the sanitizers' runtimes, and lld links those several times faster.
include(CheckLinkerFlag)
check_linker_flag(C -fuse-ld=lld BKS_HAVE_LLD)
add_link_options($<$<BOOL:${BKS_HAVE_LLD}>:-fuse-ld=lld>)

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(fuzz_support STATIC ${support})
target_link_libraries(fuzz_support PUBLIC backstair_static)

# Ends NAME.cmake and leaves its fuzzer out of the build, unless `part` is a CMake target.
macro(bks_fuzzer_needs part)
    if(NOT TARGET ${part})
        set_target_properties(${fuzzer} PROPERTIES EXCLUDE_FROM_ALL ON)
        return()
    endif()
endmacro()

file(GLOB sources CONFIGURE_DEPENDS *.c *.cmake)
list(FILTER sources INCLUDE REGEX "\\.c$")
foreach(source ${sources})
    get_filename_component(name ${source} NAME_WE)
    set(fuzzer fuzz_${name})
    add_executable(${fuzzer} ${source})
    target_link_libraries(${fuzzer} PRIVATE fuzz_support)
    target_compile_options(${fuzzer} PRIVATE -fsanitize=fuzzer)
    target_link_options(${fuzzer} PRIVATE -fsanitize=fuzzer)
    include(${CMAKE_CURRENT_SOURCE_DIR}/${name}.cmake OPTIONAL)
endforeach()

if(NOT TARGET backstair::llvm OR NOT BKS_HOST_OS STREQUAL "linux")
    return()
endif()
enable_language(CXX)

add_executable(bench_stackmap_index index.cpp)
target_link_libraries(bench_stackmap_index PRIVATE backstair::llvm)
target_include_directories(bench_stackmap_index PRIVATE ${PROJECT_SOURCE_DIR}/src)
bks_set_warnings(bench_stackmap_index)

find_library(BKS_LIBUNWIND unwind)
find_program(BKS_BENCH_LLC NAMES llc-22 llc-19 llc-16)
if(NOT BKS_LIBUNWIND OR NOT BKS_BENCH_LLC OR NOT BKS_HOST_CPU STREQUAL "x86_64")
    return()
endif()

# libunwind cannot see JIT code, so the frames are compiled ahead of time: a ring of 64 functions
# that each keep four roots across a call to the next.
file(READ frame.ll.in template)
set(at "@")
set(ir "declare i64 @at_bottom()\n")
foreach(this RANGE 63)
    math(EXPR next "(${this} + 1) % 64")
    string(CONFIGURE "${template}" function @ONLY)
    string(APPEND ir "${function}")
endforeach()
file(GENERATE OUTPUT frames.ll CONTENT "${ir}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS frame.ll.in)
get_filename_component(llc ${BKS_BENCH_LLC} REALPATH)
get_filename_component(llvm_bin ${llc} DIRECTORY)

function(add_roots_bench name)
    add_custom_command(
        OUTPUT ${name}.o DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/frames.ll VERBATIM
        COMMAND ${llvm_bin}/opt -passes=rewrite-statepoints-for-gc frames.ll -o ${name}.bc
        COMMAND ${llc} -O2 -relocation-model=pic -filetype=obj ${ARGN} ${name}.bc -o ${name}.o
        COMMAND ${llvm_bin}/llvm-objcopy --set-section-flags .llvm_stackmaps=alloc,load,data
                ${name}.o)
    add_executable(${name} roots.cpp ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
    target_link_libraries(${name} PRIVATE backstair::backstair ${BKS_LIBUNWIND})
    bks_set_warnings(${name})
endfunction()

add_roots_bench(bench_stackmap_roots)
add_roots_bench(bench_stackmap_register_roots -max-registers-for-gc-values=4
                -fixup-allow-gcptr-in-csr)

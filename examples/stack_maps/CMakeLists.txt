if(NOT TARGET backstair::llvm OR NOT BKS_HOST_OS STREQUAL "linux")
    return()
endif()
# Their IR has opaque pointers.
get_target_property(version backstair_llvm_headers BKS_LLVM_VERSION)
if(version LESS 15)
    return()
endif()

add_library(example_host STATIC host.c)
target_link_libraries(example_host PUBLIC backstair::llvm Threads::Threads)
# LLVM 22 deprecates a parser whose replacement the older releases lack.
target_compile_options(example_host PRIVATE -Wno-deprecated-declarations)
bks_set_warnings(example_host)

function(add_stack_map_example name)
    add_executable(${name} ${ARGN})
    target_link_libraries(${name} PRIVATE example_host)
    bks_set_warnings(${name})
endfunction()

add_stack_map_example(example-inline-cache inline_cache.c)
add_stack_map_example(example-deopt deopt.c)
add_stack_map_example(example-collector collector.c language.c)

# demo.c and orders.c are not built here: scripts/demo and tests/docs compile them to IR.
if(NOT TARGET backstair::llvm)
    return()
endif()

function(add_llvm_example name source)
    add_executable(${name} ${source} program.c)
    target_link_libraries(${name} PRIVATE backstair::llvm)
    target_compile_definitions(${name} PRIVATE ${ARGN})
    bks_set_warnings(${name})
endfunction()

add_llvm_example(example-mcjit mcjit.c)
add_llvm_example(example-orc-rtdyld orc.c LINKER=BKS_LLVM_RUNTIME_DYLD)
add_llvm_example(example-orc-jitlink orc.c LINKER=BKS_LLVM_JITLINK)

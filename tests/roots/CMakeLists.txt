bks_unit_test(test_root_scan test_scan.c)
if(NOT WIN32)
    bks_test_program(stackmap_mutate mutate.c)
    bks_test_program(stackmap_loader loader.c)
    set_target_properties(stackmap_loader PROPERTIES ENABLE_EXPORTS ON)
endif()
if(NOT BKS_HOST_CPU STREQUAL "x86_64")
    return()
endif()
# UBSan looks for a signature before a function, where generated code may have no memory.
add_compile_options($<$<C_COMPILER_ID:Clang>:-fno-sanitize=function>)
bks_test_program(stackmap_trampoline trampoline.c)

foreach(release 22 19 16)
    find_program(BKS_LLC llc-${release})
endforeach()
if(NOT BKS_LLC)
    return()
endif()
get_filename_component(llc ${BKS_LLC} REALPATH)
get_filename_component(llvm_bin ${llc} DIRECTORY)
if(MSVC)
    set(triple x86_64-pc-windows-msvc)
    add_link_options(/debug:full,symtab) # a stack map's functions are not named from a PDB
elseif(WIN32)
    set(triple x86_64-w64-windows-gnu)
else()
    set(triple x86_64-linux-gnu)
endif()

# A program with IR compiled into it ahead of time. The rest of the arguments are for llc.
function(add_compiled_program name source ir)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
    set(commands COMMAND ${llvm_bin}/opt -passes=rewrite-statepoints-for-gc
        -spp-rematerialization-threshold=0 ${CMAKE_CURRENT_SOURCE_DIR}/${ir} -o ${object}.bc
        COMMAND ${llc} -mtriple=${triple} -relocation-model=pic -filetype=obj ${ARGN}
        ${object}.bc -o ${object})
    if(NOT WIN32)
        # A read-only stack map would need text relocations.
        list(APPEND commands COMMAND ${llvm_bin}/llvm-objcopy
             --set-section-flags .llvm_stackmaps=alloc,load,data ${object})
    endif()
    add_custom_command(OUTPUT ${object} ${commands} DEPENDS ${ir} VERBATIM)
    bks_test_program(${name} ${source} ${object})
endfunction()

add_compiled_program(stackmap_values values.c values.ll -O2)
add_compiled_program(stackmap_roots_O0 roots.c roots.ll -O0)
add_compiled_program(stackmap_roots_O2 roots.c roots.ll -O2)
add_compiled_program(stackmap_roots_registers roots.c roots.ll -O2 -max-registers-for-gc-values=4
                     -fixup-allow-gcptr-in-csr)

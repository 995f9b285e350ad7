if(NOT BKS_HOST_CPU STREQUAL "aarch64")
    return()
endif()
bks_test_program(trapped trapped_aarch64.c frames_aarch64.S)
bks_test_program(stubs stubs_aarch64.c)
bks_unit_test(test_signing test_signing_aarch64.c detours_aarch64.S)
bks_unit_test(test_derived test_derived_aarch64.c)
enable_language(CXX)
bks_unit_test(test_landing test_landing_aarch64.c ../support/thrower.cpp)
set_property(SOURCE test_landing_aarch64.c PROPERTY COMPILE_OPTIONS -fexceptions)

if(TARGET example_host)
    add_executable(scattered scattered_aarch64.c ${PROJECT_SOURCE_DIR}/tools/lli/engine.c)
    target_link_libraries(scattered PRIVATE backstair::llvm)
    set_target_properties(scattered PROPERTIES ENABLE_EXPORTS ON)
    add_executable(hooked hooked_aarch64.c)
    target_link_libraries(hooked PRIVATE example_host)
endif()

find_program(BKS_AARCH64_LLC llc-19)
if(NOT BKS_AARCH64_LLC)
    return()
endif()
get_filename_component(llc ${BKS_AARCH64_LLC} REALPATH)
get_filename_component(llvm_bin ${llc} DIRECTORY)
set(shared ${PROJECT_SOURCE_DIR}/tests/roots)

# A program with IR compiled into it ahead of time. The rest of the arguments are for llc.
function(add_aarch64_program name source ir)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
    add_custom_command(OUTPUT ${object} DEPENDS ${ir} VERBATIM
        COMMAND ${llvm_bin}/opt -passes=rewrite-statepoints-for-gc
                -spp-rematerialization-threshold=0 ${ir} -o ${object}.bc
        COMMAND ${llc} -mtriple=aarch64-linux-gnu -relocation-model=pic -filetype=obj ${ARGN}
                ${object}.bc -o ${object}
        COMMAND ${llvm_bin}/llvm-objcopy --set-section-flags .llvm_stackmaps=alloc,load,data
                ${object})
    bks_test_program(${name} ${source} ${object})
endfunction()

add_aarch64_program(aarch64_sites sites_aarch64.c ${CMAKE_CURRENT_SOURCE_DIR}/sites.ll -O2)
add_aarch64_program(aarch64_roots_O0 ${shared}/roots.c ${shared}/roots.ll -O0)
add_aarch64_program(aarch64_roots_O2 ${shared}/roots.c ${shared}/roots.ll -O2)
add_aarch64_program(aarch64_roots_registers ${shared}/roots.c ${shared}/roots.ll -O2
                    -max-registers-for-gc-values=4 -fixup-allow-gcptr-in-csr)

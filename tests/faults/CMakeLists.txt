# UBSan looks for a signature before a function, where generated code may have no memory.
add_compile_options($<$<C_COMPILER_ID:Clang>:-fno-sanitize=function>)
if(MINGW) # Microsoft's linker wraps no calls
    bks_test_program(starved_writers windows_writers.c life.c)
    target_link_libraries(starved_writers PRIVATE test_faults)
    bks_test_program(starved_readers windows_readers.c)
    target_link_libraries(starved_readers PRIVATE test_faults)
endif()
if(NOT BKS_HOST_OS STREQUAL "linux" OR CMAKE_CROSSCOMPILING)
    return()
endif()

add_library(trial OBJECT trial.c)
if(NOT BKS_SANITIZE)
    target_sources(trial PRIVATE ../support/faults_heap.c)
endif()
target_link_libraries(trial PRIVATE backstair_static test_faults)
target_compile_options(trial PRIVATE -Wall -Wextra -fno-builtin $<$<BOOL:${BKS_WERROR}>:-Werror>)

bks_test_program(starved_readers readers.c)
target_link_libraries(starved_readers PRIVATE trial test_faults)
# The linker wraps no call within a shared library, so the adapters' objects are linked in.
foreach(adapter libdw kernel)
    if(TARGET backstair_${adapter})
        get_target_property(libraries backstair_${adapter} LINK_LIBRARIES)
        list(FILTER libraries EXCLUDE REGEX "^backstair|^::@")
        target_sources(starved_readers PRIVATE $<TARGET_OBJECTS:backstair_${adapter}>)
        target_link_libraries(starved_readers PRIVATE ${libraries})
        target_compile_definitions(starved_readers PRIVATE HAVE_${adapter})
    endif()
endforeach()

if(BKS_HOST_CPU STREQUAL "x86_64")
    bks_test_program(faults_subject subject.c)
    bks_test_program(starved_writers writers.c life.c)
    target_link_libraries(starved_writers PRIVATE trial test_faults)
    # Its stack map is read-only, and would need text relocations.
    target_link_options(starved_writers PRIVATE -no-pie)
endif()

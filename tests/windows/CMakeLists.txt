if(NOT WIN32)
    return()
endif()

enable_language(CXX)
add_library(windows_assembler OBJECT assembler.c)
target_include_directories(windows_assembler PRIVATE ${PROJECT_SOURCE_DIR}/include
                           ${PROJECT_SOURCE_DIR}/tests)

function(windows_program name)
    bks_test_program(windows_${name} ${ARGN} $<TARGET_OBJECTS:windows_assembler>)
endfunction()

windows_program(debuggee debuggee.c)
windows_program(exceptions exceptions.cpp)
windows_program(foreign_tables foreign_tables.c)
windows_program(function_tables function_tables.c)
windows_program(memory memory.c)
if(MSVC) # clang-cl assembles this syntax too, but CMake has no rule for that
    set(functions ${CMAKE_CURRENT_BINARY_DIR}/functions.obj)
    add_custom_command(OUTPUT ${functions} DEPENDS functions_x86_64.S VERBATIM
                       COMMAND ${CMAKE_C_COMPILER} /c /Fo${functions} --
                               ${CMAKE_CURRENT_SOURCE_DIR}/functions_x86_64.S)
    set(stack /stack:0x400000,0x400000)
else()
    set(functions functions_x86_64.S)
    set(stack "SHELL:-Xlinker --stack=0x400000,0x400000")
endif()
windows_program(steps steps.c oracle.c ${functions})
windows_program(walks walks.c)
add_library(windows_plugin MODULE plugin.c $<TARGET_OBJECTS:windows_assembler>)
set_target_properties(windows_plugin PROPERTIES PREFIX "")
target_include_directories(windows_plugin PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(windows_plugin PRIVATE backstair_static)
add_dependencies(windows_function_tables windows_plugin)
add_dependencies(windows_walks backstair_shared)
# One function has a frame of over 1 MiB, and does not probe it.
target_link_options(windows_steps PRIVATE "${stack}")

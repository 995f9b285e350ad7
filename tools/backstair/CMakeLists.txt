# A source named NAME_command.c defines the command NAME_command.
bks_host_sources(sources)

add_executable(backstair_command ${sources})
set_target_properties(backstair_command PROPERTIES OUTPUT_NAME backstair)
target_include_directories(backstair_command PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}
                           ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(backstair_command PRIVATE backstair::backstair backstair_private)
bks_set_warnings(backstair_command)
if(TARGET backstair::libdw)
    target_link_libraries(backstair_command PRIVATE backstair::libdw)
    target_compile_definitions(backstair_command PRIVATE HAVE_LIBDW)
endif()
# The core loads the reader of kernel dumps when one is opened.
if(TARGET backstair::kernel)
    add_dependencies(backstair_command backstair_kernel)
    target_compile_definitions(backstair_command PRIVATE HAVE_KERNEL)
endif()

string(REGEX MATCHALL "[a-z0-9]+_command\\.c" commands "${sources}")
list(SORT commands)
list(TRANSFORM commands REPLACE "(.*)\\.c" "ENTRY(\\1)")
list(JOIN commands " " commands)
file(CONFIGURE OUTPUT parts.h CONTENT "#define EACH_COMMAND(ENTRY) @commands@\n" @ONLY)

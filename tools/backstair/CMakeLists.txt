# A source named NAME_command.c defines the command NAME_command, and NAME_input.c the kind of dump
# NAME_input. A *.cmake file here may link more libraries, or drop its files from `sources`.
bks_host_sources(sources)

add_executable(backstair_command)
set_target_properties(backstair_command PROPERTIES OUTPUT_NAME backstair)
target_include_directories(backstair_command PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}
                           ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(backstair_command PRIVATE backstair::backstair backstair_private)
bks_set_warnings(backstair_command)
if(TARGET backstair::libdw)
    target_link_libraries(backstair_command PRIVATE backstair::libdw)
    target_compile_definitions(backstair_command PRIVATE HAVE_LIBDW)
endif()
file(GLOB parts CONFIGURE_DEPENDS *.cmake)
foreach(part ${parts})
    include(${part})
endforeach()
target_sources(backstair_command PRIVATE ${sources})

foreach(kind command input)
    string(REGEX MATCHALL "[a-z0-9]+_${kind}\\.c" names "${sources}")
    list(SORT names)
    list(TRANSFORM names REPLACE "(.*)\\.c" "ENTRY(\\1)")
    list(JOIN names " " ${kind}s)
endforeach()
file(CONFIGURE OUTPUT parts.h CONTENT
     "#define EACH_COMMAND(ENTRY) @commands@\n#define EACH_INPUT(ENTRY) @inputs@\n" @ONLY)

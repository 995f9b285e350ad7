# A source named NAME_command.c defines the command NAME_command.
bks_host_sources(sources)

add_executable(backstair_command ${sources})
# With Microsoft's tools, backstair.pdb and backstair.lib are the DLL's.
set_target_properties(backstair_command PROPERTIES OUTPUT_NAME backstair PDB_NAME backstair-command
                      ARCHIVE_OUTPUT_NAME backstair-command)
target_include_directories(backstair_command PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}
                           ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(backstair_command PRIVATE backstair::backstair backstair_private)
bks_set_warnings(backstair_command)
if(TARGET backstair::libdw)
    target_link_libraries(backstair_command PRIVATE backstair::libdw)
    target_compile_definitions(backstair_command PRIVATE HAVE_LIBDW)
endif()
find_library(BKS_zstd_LIBRARY zstd)
find_path(BKS_zstd_INCLUDE zstd.h)
if(BKS_zstd_LIBRARY AND BKS_zstd_INCLUDE)
    target_link_libraries(backstair_command PRIVATE ${BKS_zstd_LIBRARY})
    target_include_directories(backstair_command SYSTEM PRIVATE ${BKS_zstd_INCLUDE})
    target_compile_definitions(backstair_command PRIVATE HAVE_ZSTD)
    bks_report_part("compressed perf recordings" ON libzstd-dev)
else()
    bks_report_part("compressed perf recordings" OFF libzstd-dev)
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

bks_host_sources(sources)

# What a trace runs is linked in one piece, so that it takes few page faults and TLB entries. First
# comes what a profiler's sample runs, and then the way to any other rule.
function(link_first pattern)
    set(chosen ${sources})
    list(FILTER chosen INCLUDE REGEX "^(${pattern})")
    set(sources ${chosen} ${sources} PARENT_SCOPE)
endfunction()
link_first("self/|space/(space|target)|unwind/(resolve|rows/tables)|registry/(local|pin)|\
arch/(cpu|${BKS_HOST_CPU}_cpu)|format/dwarf/(entry|instruction|pointer|program|search)|\
image/elf/(loaded|note)|os/linux/(executable|guarded|images|loader)")
link_first("self/(backtrace|dead_end|last_stack|learn|linux/list_sites|trace)|format/dwarf/usual|os/linux/(context|load_count|stack)|\
unwind/(cached_rule|range_cache|rule_cache|shortcut|window)")
list(REMOVE_DUPLICATES sources)

function(compile_as_core target)
    target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/include
                               ${CMAKE_CURRENT_SOURCE_DIR})
    set_target_properties(${target} PROPERTIES C_VISIBILITY_PRESET hidden)
    bks_set_warnings(${target})
    # A public cursor is opaque words that the library reads as its own struct.
    bks_add_gnu_options(${target} -fno-strict-aliasing -fasynchronous-unwind-tables
                        -ffunction-sections -fdata-sections)
    if(BKS_HOST_OS STREQUAL "linux")
        # Lazy binding would run the dynamic linker, with kilobytes of stack, in a signal handler.
        target_compile_options(${target} PRIVATE -fno-plt -fno-semantic-interposition)
    endif()
endfunction()

add_library(backstair_objects OBJECT ${sources})
compile_as_core(backstair_objects)

add_library(backstair_shared SHARED $<TARGET_OBJECTS:backstair_objects>)
add_library(backstair_static STATIC $<TARGET_OBJECTS:backstair_objects>)
foreach(library backstair_shared backstair_static)
    set_target_properties(${library} PROPERTIES LINKER_LANGUAGE C)
    target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
    if(BKS_HOST_OS STREQUAL "linux")
        target_link_libraries(${library} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
    endif()
endforeach()
if(BKS_HOST_OS STREQUAL "linux")
    # It stays loaded, since unwinders, signals and threads may still lead into it.
    target_link_options(backstair_shared PRIVATE LINKER:-z,now,-z,nodelete
                        LINKER:-Bsymbolic-functions)
else()
    include(exports.cmake)
endif()
if(MSVC)
    bks_suit_any_runtime(backstair_objects)
    # Its object names the runtime that the DLL is to have.
    file(CONFIGURE OUTPUT runtime.c CONTENT "typedef int bks_nothing;\n")
    target_sources(backstair_shared PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/runtime.c)
endif()

# The parts that keep no state and define no public name, for the adapters and tools. It is never
# installed: their static forms take the same objects from the static core.
set(private "/(base|arch|derive|format|image|object|locate)/|/registry/(record|lookup)|\
/open/linux/(spool|stream)|/os/(search|[a-z]+/(file|inflate|spelling|win32))\\.c")
set(public "/base/status|/own_file|/arch/names|/stackmap/decode")
if(CMAKE_CONFIGURATION_TYPES AND MSVC)
    # Visual Studio leaves a source's folder out of its object's path, so these are compiled again.
    list(TRANSFORM sources PREPEND ./ OUTPUT_VARIABLE chosen)
    list(FILTER chosen INCLUDE REGEX "${private}")
    list(FILTER chosen EXCLUDE REGEX "${public}")
    add_library(backstair_private STATIC ${chosen})
    compile_as_core(backstair_private)
else()
    set(objects $<FILTER:$<TARGET_OBJECTS:backstair_objects>,EXCLUDE,${public}>)
    add_library(backstair_private STATIC "$<FILTER:${objects},INCLUDE,objects\\.dir.*(${private})>")
endif()
set_target_properties(backstair_private PROPERTIES LINKER_LANGUAGE C EXCLUDE_FROM_ALL ON)
target_include_directories(backstair_private INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(backstair_private INTERFACE backstair_shared)
if(BKS_HOST_OS STREQUAL "linux")
    target_link_options(backstair_private INTERFACE LINKER:--gc-sections)
endif()

bks_name_library(backstair_shared backstair backstair)
# With Microsoft's tools, backstair.lib is the DLL's import library.
bks_name_library(backstair_static backstair$<$<BOOL:${BKS_MICROSOFT_ABI}>:-static> static)
include(publish/gdb_interface.cmake OPTIONAL)

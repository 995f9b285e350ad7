# The libraries that users link: their names, versions and static forms.

# Makes `target` lib<file>, and backstair::<export> both in this build and once installed.
function(bks_name_library target file export)
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file} EXPORT_NAME ${export}
                          VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
    if(BKS_MICROSOFT_ABI) # so that one prefix can hold both configurations
        set_target_properties(${target} PROPERTIES DEBUG_POSTFIX d)
    endif()
    add_library(backstair::${export} ALIAS ${target})
    set_property(GLOBAL APPEND PROPERTY BKS_LIBRARIES ${target})
endfunction()

# Names the shared library backstair_<adapter>, and adds its static form. That is one object with
# the hidden symbols made local, since an archive would offer them to the user's linker.
function(bks_finish_adapter adapter)
    set(shared backstair_${adapter})
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${adapter}.o)
    add_custom_command(OUTPUT ${object} DEPENDS ${shared} COMMAND_EXPAND_LISTS VERBATIM
                       COMMAND ${CMAKE_LINKER} -r $<TARGET_OBJECTS:${shared}> -o ${object}
                       COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${object})
    add_library(${shared}_static STATIC ${object})
    set_target_properties(${shared}_static PROPERTIES LINKER_LANGUAGE C)
    get_target_property(libraries ${shared} LINK_LIBRARIES)
    list(REMOVE_ITEM libraries backstair::backstair backstair_private)
    target_link_libraries(${shared}_static PUBLIC backstair::static PRIVATE ${libraries})
    bks_name_library(${shared} backstair-${adapter} ${adapter})
    bks_name_library(${shared}_static backstair-${adapter} ${adapter}_static)
endfunction()

# Adds the folders of adapters/ that BKS_BUILD_ADAPTERS asks for.
function(bks_add_adapters)
    string(TOUPPER "${BKS_BUILD_ADAPTERS}" choice)
    if(choice MATCHES "^(1|ON|YES|TRUE|Y)$")
        bks_add_each_subdirectory(adapters)
        return()
    elseif(NOT choice)
        bks_report_part("adapters" OFF "-DBKS_BUILD_ADAPTERS=ON")
        return()
    endif()
    foreach(adapter ${BKS_BUILD_ADAPTERS})
        if(NOT EXISTS ${PROJECT_SOURCE_DIR}/adapters/${adapter}/CMakeLists.txt)
            message(FATAL_ERROR "BKS_BUILD_ADAPTERS names \"${adapter}\", but it takes ON, OFF or a "
                                "list of kernel, libdw, libunwind and llvm")
        endif()
        add_subdirectory(adapters/${adapter})
        if(NOT TARGET backstair_${adapter} AND NOT (adapter STREQUAL "libunwind" AND TARGET standin))
            bks_print_parts()
            message(FATAL_ERROR "BKS_BUILD_ADAPTERS names ${adapter}, which cannot be built here")
        endif()
    endforeach()
endfunction()

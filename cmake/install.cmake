# What `cmake --install` puts in place, and the packages that `cpack` makes of it.

set(CMAKE_INSTALL_LIBDIR lib CACHE PATH "")
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME weft)
set(own_lib ${CMAKE_INSTALL_LIBDIR}/weft)
set(own_include ${CMAKE_INSTALL_INCLUDEDIR}/weft)
set(own_data ${CMAKE_INSTALL_DATADIR}/weft)

# The tarball has the program's libraries beside it. DT_RPATH, unlike DT_RUNPATH, also finds theirs.
file(RELATIVE_PATH to_libraries /${CMAKE_INSTALL_BINDIR} /${own_lib})
set_target_properties(weft PROPERTIES
  INSTALL_RPATH $ORIGIN/${to_libraries} INSTALL_RPATH_USE_LINK_PATH ON)
target_link_options(weft PRIVATE LINKER:--disable-new-dtags)
install(TARGETS weft RUNTIME_DEPENDENCY_SET libraries)
# The C and C++ runtimes are the host's, since its GPU driver and NCCL must agree with them.
install(RUNTIME_DEPENDENCY_SET libraries DESTINATION ${own_lib} COMPONENT libraries EXCLUDE_FROM_ALL
        PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|gcc_s|m|pthread|resolv|rt|stdc\\+\\+)\\.so")

install(DIRECTORY proto/weft/v1 DESTINATION ${own_data}/proto/weft)
install(DIRECTORY deploy DESTINATION ${own_data})
install(DIRECTORY deploy/systemd/ DESTINATION lib/systemd/system FILES_MATCHING PATTERN *.service)
install(FILES LICENSE README.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC)
# For the pages' links.
foreach(folder deploy proto)
  file(RELATIVE_PATH target /${CMAKE_INSTALL_DOCDIR} /${own_data}/${folder})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/doc_links)
  file(CREATE_LINK ${target} ${PROJECT_BINARY_DIR}/doc_links/${folder} SYMBOLIC)
  install(FILES ${PROJECT_BINARY_DIR}/doc_links/${folder} TYPE DOC)
endforeach()

# The C++ client, as weft::client.
set_target_properties(weft_client PROPERTIES EXPORT_NAME client)
target_compile_features(weft_client INTERFACE cxx_std_20)
install(TARGETS weft_base weft_client weft_messages weft_proto weft_rpc weft_services EXPORT weft
        ARCHIVE DESTINATION ${own_lib} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
# Its headers all go under weft/, where no header of the program that uses them can be.
foreach(header base/clock.h client/client.h proto/address.h proto/tls.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(READ ${header} text)
  string(REGEX REPLACE "#include \"(base|proto)/" "#include \"weft/" text "${text}")
  cmake_path(GET header FILENAME name)
  file(CONFIGURE OUTPUT public/weft/${name} CONTENT "@text@" @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/public/weft/${name} DESTINATION ${own_include})
endforeach()
install(DIRECTORY ${PROJECT_BINARY_DIR}/generated/weft/v1 DESTINATION ${own_include}
        FILES_MATCHING PATTERN *.h)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/weft)
install(EXPORT weft NAMESPACE weft:: FILE weft-targets.cmake DESTINATION ${package})
write_basic_package_version_file(weft-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/weft-config.cmake ${PROJECT_BINARY_DIR}/weft-config-version.cmake
        DESTINATION ${package})

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_FILE_NAME weft-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The Weft project")
set(CPACK_PACKAGE_DESCRIPTION "A coordinator splits a GGUF model's layers or experts across workers,
and serves it over gRPC and OpenAI's API.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
file(CONFIGURE OUTPUT by_generator.cmake @ONLY CONTENT [[
if(CPACK_GENERATOR STREQUAL TGZ)
  list(APPEND CPACK_INSTALL_CMAKE_PROJECTS "@PROJECT_BINARY_DIR@" weft libraries /)
endif()
]])
set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_BINARY_DIR}/by_generator.cmake)
include(CPack)

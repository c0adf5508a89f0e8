# The status page's files become string literals.
foreach(file index.html status.css status.js)
  string(MAKE_C_IDENTIFIER ${file} name)
  file(READ page/${file} ${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${file})
endforeach()
configure_file(page.cc.in page.cc @ONLY)

weft_library(weft_http
  SOURCES completion.cc job_routes.cc multipart.cc router.cc routes.cc transfers.cc
    ${CMAKE_CURRENT_BINARY_DIR}/page.cc
  PUBLIC weft_http_server weft_jobs
  PRIVATE absl::strings CURL::libcurl)

# Beast takes long to compile, so it is kept where little else can change.
weft_library(weft_http_server
  SOURCES connection.cc server.cc wire.cc
  PUBLIC weft_proto
  PRIVATE Boost::headers OpenSSL::SSL)
target_compile_options(weft_http_server PRIVATE -O1)

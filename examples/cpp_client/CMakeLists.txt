cmake_minimum_required(VERSION 3.25)
project(stream_reply LANGUAGES C CXX)

find_package(weft 0.1 CONFIG REQUIRED)
add_executable(stream_reply stream_reply.cc)
target_link_libraries(stream_reply PRIVATE weft::client)

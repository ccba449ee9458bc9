# A project of its own, which uses an installed gradwire.
cmake_minimum_required(VERSION 3.22)
project(price LANGUAGES CXX)

find_package(gradwire 0.1 REQUIRED)
add_executable(price price.cpp)
target_link_libraries(price PRIVATE gradwire::gradwire)

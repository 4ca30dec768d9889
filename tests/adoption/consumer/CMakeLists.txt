# [project]
cmake_minimum_required(VERSION 3.25)
project(consumer CXX)

find_package(fulmen 0.1 REQUIRED)

add_executable(train train.cpp)
target_link_libraries(train PRIVATE fulmen::fulmen)
# [/project]

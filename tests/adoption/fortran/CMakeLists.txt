# [project]
cmake_minimum_required(VERSION 3.25)
project(line CXX Fortran)

find_package(fulmen REQUIRED)

add_executable(line line.f90)
target_link_libraries(line PRIVATE fulmen::fortran)
# [/project]

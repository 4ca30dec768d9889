# [project]
cmake_minimum_required(VERSION 3.25)
project(consumer CXX)

find_package(fulmen 0.3 REQUIRED)

add_executable(train train.cpp)
target_link_libraries(train PRIVATE fulmen::fulmen)
# [/project]

if(WITH_PREBUILT)
  # [prebuilt]
  add_executable(train_quickly train.cpp)
  target_link_libraries(train_quickly PRIVATE fulmen::prebuilt)
  # [/prebuilt]
endif()

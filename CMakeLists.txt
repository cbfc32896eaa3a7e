cmake_minimum_required(VERSION 3.20)
project(cityvg_ros)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(builtin_interfaces REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(std_msgs REQUIRED)

rosidl_generate_interfaces(${PROJECT_NAME}
  action/Adapt.action
  action/Ground.action
  msg/GroundedObject.msg
  msg/GroundedObjectArray.msg
  msg/Grounding.msg
  msg/GroundingStep.msg
  msg/Score.msg
  srv/LoadMap.srv
  srv/NameObject.srv
  srv/RemoveObject.srv
  srv/SaveMap.srv
  DEPENDENCIES builtin_interfaces geometry_msgs std_msgs)

# rosidl exports numpy's include folder, which CMake refuses when it is in a venv inside this checkout.
if(TARGET ${PROJECT_NAME}__rosidl_generator_py)
  set_property(TARGET ${PROJECT_NAME}__rosidl_generator_py PROPERTY INTERFACE_INCLUDE_DIRECTORIES "")
endif()

# rosidl has already claimed the package name with ament_python_install_package, so add to its folder.
install(DIRECTORY cityvg_ros/ DESTINATION "${PYTHON_INSTALL_DIR}/${PROJECT_NAME}" PATTERN "__pycache__" EXCLUDE)
install(DIRECTORY config/ DESTINATION "${PYTHON_INSTALL_DIR}/${PROJECT_NAME}/share" PATTERN "*.rviz" EXCLUDE)

foreach(MODULE mapper.node grounder.node player)
  string(REPLACE ".node" "" NODE ${MODULE})
  configure_file(scripts/node.py.in "${CMAKE_CURRENT_BINARY_DIR}/bin/${NODE}" @ONLY)
  install(PROGRAMS "${CMAKE_CURRENT_BINARY_DIR}/bin/${NODE}" DESTINATION lib/${PROJECT_NAME})
endforeach()

install(DIRECTORY launch config DESTINATION share/${PROJECT_NAME} PATTERN "__pycache__" EXCLUDE)

ament_export_dependencies(rosidl_default_runtime)
ament_package()

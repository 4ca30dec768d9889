#pragma once

#include "support/pch.hpp"

#include "support/run_program.hpp"
#include "support/temp_dir.hpp"

namespace exported_files {

inline bool run_python(const std::string& command, const std::filesystem::path& folder) {
  const std::string script = FULMEN_SOURCE_DIR "/tests/io/exported_side.py";
  return support::run_program({FULMEN_PYTHON, "-W", "ignore", script, command, folder});
}

/// Python starts once for all tests.
inline const support::TempDir& exported() {
  static const support::TempDir folder;
  static const bool succeeded = run_python("export", folder.path());
  REQUIRE(succeeded);
  return folder;
}

}  // namespace exported_files

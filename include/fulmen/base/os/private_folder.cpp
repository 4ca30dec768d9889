#include <cerrno>
#include <cstdlib>
#include <string>
#include <system_error>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/private_folder.hpp>

namespace fulmen::detail {

PrivateFolder::PrivateFolder() {
  std::string name = (std::filesystem::temp_directory_path() / "fulmen-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr) throw IoError{name, std::generic_category().message(errno)};
  path_ = std::filesystem::absolute(name);
}

PrivateFolder::~PrivateFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace fulmen::detail

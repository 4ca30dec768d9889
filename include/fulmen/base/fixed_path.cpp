#include <system_error>
#include <utility>

#include <fulmen/base/fixed_path.hpp>

namespace fulmen::detail {

FixedPath::FixedPath(std::filesystem::path given) : given_{std::move(given)}, full_{resolved(given_)} {}

std::filesystem::path FixedPath::resolved(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::path absolute = std::filesystem::absolute(path.empty() ? "." : path, error);
  if (error) return path;  // using it will tell what is wrong
  const std::filesystem::path canonical = weakly_canonical(absolute, error);
  if (error) return absolute;
  return canonical.has_filename() ? canonical : canonical.parent_path();
}

}  // namespace fulmen::detail

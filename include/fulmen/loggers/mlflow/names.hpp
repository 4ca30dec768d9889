#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/format.h>

namespace fulmen::detail::mlflow {

/// At most so many bytes, cut between characters.
inline std::string shortened(std::string text, std::size_t bytes) {
  if (text.size() <= bytes) return text;
  while (bytes > 0 && (static_cast<unsigned char>(text[bytes]) & 0xc0U) == 0x80U) --bytes;
  return text.erase(bytes);
}

/// Each other byte becomes `_` and two hexadecimal digits.
inline std::string in_ascii(std::string_view key) {
  std::string text;
  for (const char byte : key) {
    const auto code = static_cast<unsigned char>(byte);
    text += code < 0x80 ? std::string{byte} : fmt::format("_{:02x}", code);
  }
  return text;
}

/// Gives each name a key of its own that MLflow takes. What it would refuse becomes `_`.
class Keys {
 public:
  std::int64_t index_of(std::string_view name) {
    if (const auto found = indices_.find(name); found != indices_.end()) return found->second;
    const std::string base = allowed(name);
    std::string key = base;
    for (int number = 2; !taken_.insert(key).second; ++number) key = fmt::format("{}_{}", base, number);
    keys_.push_back(key);
    names_.emplace_back(name);
    return indices_.emplace(name, std::ssize(keys_) - 1).first->second;
  }

  [[nodiscard]] const std::string& operator[](std::int64_t index) const {
    return keys_[static_cast<std::size_t>(index)];
  }

  /// In the order of their indices.
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

 private:
  /// MLflow takes 250 letters, digits and `_-. :/`, if they make a relative path in its plainest form.
  static std::string allowed(std::string_view name) {
    constexpr std::string_view refused = R"(!"#$%&'()*+,;<=>?@[\]^`{|}~)";
    std::string key = name.empty() ? "_" : shortened(std::string{name}, 240);
    for (std::size_t i = 0; i < key.size(); ++i) {
      const bool starts_part = i == 0 || key[i - 1] == '/';
      const bool is_control = static_cast<unsigned char>(key[i]) < ' ' || key[i] == '\x7f';
      if (is_control || refused.find(key[i]) != std::string_view::npos || (key[i] == '.' && starts_part) ||
          (key[i] == '/' && (starts_part || i + 1 == key.size()))) {
        key[i] = '_';
      }
    }
    return key;
  }

  std::map<std::string, std::int64_t, std::less<>> indices_;
  std::set<std::string> taken_;
  std::vector<std::string> keys_;
  std::vector<std::string> names_;
};

}  // namespace fulmen::detail::mlflow

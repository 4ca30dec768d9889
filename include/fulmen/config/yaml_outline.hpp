#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

namespace fulmen::detail::config {

/// A few aliases could stand for billions of values.
inline constexpr std::uint64_t max_expanded_bytes = 8 << 20;

/// The deepest nesting of lists, sections and merges, also through aliases.
inline constexpr int max_depth = 100;

/// Why a file is refused, and where.
struct Refusal {
  YAML::Mark mark;
  std::string problem;
};

/// Follows yaml-cpp's parser through a file before any value is built, and throws a `Refusal` for what is not read.
class YamlOutline final : public YAML::EventHandler {
 public:
  std::optional<YAML::Mark> first_value;
  YAML::Mark last_place;

  /// Whether an alias stands for the value that begins there.
  [[nodiscard]] bool is_aliased(const YAML::Mark& mark) const { return aliased_.contains(mark.pos); }

  void OnDocumentStart(const YAML::Mark& mark) override { last_place = mark; }
  void OnDocumentEnd() override {}

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    first_value = first_value.value_or(last_place = mark);
    open(mark, tag, anchor);
    bytes_ += text.size();
    close();
  }

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    open(mark, "", anchor);
    close();
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(mark, tag, anchor);
  }

  void OnSequenceEnd() override { close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(mark, tag, anchor);
  }

  void OnMapEnd() override { close(); }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchored_.find(anchor);
    if (found == anchored_.end()) throw Refusal{mark, "an alias stands within its own anchor. Write the value out"};
    aliased_.insert(found->second.mark.pos);
    bytes_ += found->second.bytes;
    add_to_parent(mark, found->second.depth);
    if (bytes_ > max_expanded_bytes)
      throw Refusal{mark, fmt::format("its aliases stand for over {} bytes. Use fewer", max_expanded_bytes)};
  }

 private:
  struct Value {
    YAML::anchor_t anchor;
    YAML::Mark mark;
    int depth;
    std::uint64_t bytes;  ///< While it is open, the bytes before it. Afterwards, its own.
  };

  void open(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor) {
    constexpr std::uint64_t bytes_around_a_value = 4;
    // Such a tag, as in `!include other.yaml`, asks for something else than the text that follows it. It may be a
    // password.
    if (tag.size() > 1 && tag.starts_with('!'))
      throw Refusal{mark, "a tag such as !include is not read. Write the value itself, or quote it"};
    open_.push_back({anchor, mark, 0, bytes_});
    bytes_ += bytes_around_a_value;
  }

  void close() {
    Value value = open_.back();
    open_.pop_back();
    value.bytes = bytes_ - value.bytes;
    if (value.anchor != YAML::NullAnchor) anchored_[value.anchor] = value;
    add_to_parent(value.mark, value.depth);
  }

  void add_to_parent(const YAML::Mark& mark, int depth) {
    if (depth > max_depth)
      throw Refusal{mark, fmt::format("values are nested over {} deep. Use fewer levels", max_depth)};
    if (!open_.empty()) open_.back().depth = std::max(open_.back().depth, depth + 1);
  }

  std::uint64_t bytes_ = 0;
  std::vector<Value> open_;
  std::map<YAML::anchor_t, Value> anchored_;
  std::set<int> aliased_;
};

}  // namespace fulmen::detail::config

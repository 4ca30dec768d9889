#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <fulmen/base/errors.hpp>
#include <fulmen/policies/ipu/config/scanner.hpp>
#include <fulmen/policies/ipu/settings.hpp>

namespace fulmen::detail::ipu {

struct Argument;

/// One part of a dotted chain: `Training`, or `gradientAccumulation(3)`.
struct Link {
  std::string name;
  bool called = false;
  std::vector<Argument> arguments;
};

/// A literal or, if `chain` is not empty, something named.
struct Argument {
  std::string keyword;
  Json literal;
  std::vector<Link> chain;
};

/// One line: a chain of calls, or an assignment to the chain's last name.
struct Statement {
  std::vector<Link> chain;
  std::optional<Argument> assigned;
};

/// Parses the part of Python that config files use: names, calls and literals. Nothing is evaluated.
class Parser : Scanner {
 public:
  using Scanner::Scanner;

  /// The line's statement, whose chain is empty if the line is blank or a comment.
  Statement statement() {
    Statement result;
    if (at_end()) return result;
    result.chain = chain(0);
    if (!result.chain.back().called && accept('=')) result.assigned = value(1);
    accept(';');
    if (!at_end()) fail("the end of the line");
    return result;
  }

 private:
  static void check_depth(int depth) {
    if (depth >= max_nesting) misconfigured("brackets may nest only {} deep.", max_nesting);
  }

  /// Reads comma-separated items up to `closing`.
  void items(char closing, int depth, auto item) {
    check_depth(depth);
    while (!accept(closing)) {
      item();
      if (!accept(',') && peek() != closing) fail(fmt::format("',' or '{}'", closing));
    }
  }

  std::vector<Link> chain(int depth) {
    std::vector<Link> links;
    for (bool more = true; more; more = accept('.')) {
      Link& link = links.emplace_back();
      link.name = name();
      link.called = accept('(');
      if (link.called) items(')', depth, [&] { link.arguments.push_back(argument(depth + 1)); });
    }
    return links;
  }

  Argument argument(int depth) {
    Argument first = value(depth);
    if (first.chain.size() != 1 || first.chain[0].called || !accept('=')) return first;
    Argument second = value(depth);
    second.keyword = std::move(first.chain[0].name);
    return second;
  }

  Argument value(int depth) {
    Argument result;
    if (at_name() && !at_constant()) {
      result.chain = chain(depth);
    } else {
      result.literal = literal(depth);
    }
    return result;
  }

  Json literal(int depth) {
    if (at_constant()) return constant();
    if (at_string()) return string();
    if (accept('{')) return dictionary(depth);
    if (accept('[')) return list(']', depth);
    if (!accept('(')) return number();
    check_depth(depth);
    if (accept(')')) return Json::array();
    Json first = literal(depth + 1);
    if (accept(')')) return first;
    if (!accept(',')) fail("',' or ')'");
    Json tuple = list(')', depth);
    tuple.insert(tuple.begin(), std::move(first));
    return tuple;
  }

  Json list(char closing, int depth) {
    Json result = Json::array();
    items(closing, depth, [&] { result.push_back(literal(depth + 1)); });
    return result;
  }

  Json dictionary(int depth) {
    Json result = Json::object();
    items('}', depth, [&] {
      if (!at_string()) fail("a key in quotes");
      const std::string key = string();
      if (!accept(':')) fail("':'");
      result[key] = literal(depth + 1);
    });
    return result;
  }
};

}  // namespace fulmen::detail::ipu

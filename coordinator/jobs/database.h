#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

struct sqlite3;
struct sqlite3_stmt;

namespace weft::jobs {

// An SQLite file that one process has to itself, and in which whatever has been committed is on the
// disk. Not thread-safe.
class Database {
 public:
  struct Blob {
    std::string_view bytes;
  };
  using Value = std::variant<int64_t, std::string_view, Blob>;

  class Row {
   public:
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}

    int64_t Integer(int column) const;
    // Valid for as long as the row is.
    std::string_view Bytes(int column) const;

   private:
    sqlite3_stmt* statement_;
  };

  static absl::StatusOr<std::unique_ptr<Database>> Open(const std::string& path);
  ~Database();

  absl::Status RunScript(const std::string& sql);
  // `sql` is one statement, and a literal. `take` gets each row, until it returns false.
  absl::Status Run(const char* sql, std::initializer_list<Value> values = {},
                   const std::function<bool(Row)>& take = nullptr);
  // The first column of the first row, or 0 if there is none.
  absl::StatusOr<int64_t> Integer(const char* sql, std::initializer_list<Value> values = {});
  // All that `work` does is undone if it fails.
  absl::Status Transact(absl::FunctionRef<absl::Status()> work);

  int64_t last_inserted() const;
  int64_t rows_changed() const;

 private:
  explicit Database(std::string path) : path_(std::move(path)) {}

  absl::Status Check(int code) const;

  const std::string path_;
  sqlite3* connection_ = nullptr;
  std::map<const char*, sqlite3_stmt*> statements_;
};

}  // namespace weft::jobs

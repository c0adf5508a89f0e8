#include "coordinator/jobs/database.h"

#include <fcntl.h>
#include <sqlite3.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"

namespace weft::jobs {
namespace {

// One lock is held from start to end, and there is a rollback journal. A write-ahead log wants a
// shared mapping, which NFS and Lustre do not keep coherent, and on a full disk it can leave no way
// to delete anything.
constexpr char kSetUp[] = R"(
  PRAGMA locking_mode = EXCLUSIVE;
  PRAGMA temp_store = MEMORY;
  PRAGMA secure_delete = FAST;
  PRAGMA synchronous = FULL;
  PRAGMA journal_size_limit = 16777216;
  BEGIN EXCLUSIVE;
  ROLLBACK;
)";
constexpr char kSetUpNewFile[] = "PRAGMA auto_vacuum = INCREMENTAL; VACUUM;";
// For a process that has just been killed to let go.
constexpr int kLockMilliseconds = 2000;

// Even deleting writes to the journal first, so that needs its room before the disk is full. SQLite
// keeps the file while it has the lock, and takes zeros for an empty journal.
void ReserveJournal(const std::string& path) {
  constexpr off_t kBytes = 1 << 20;
  const int journal = open((path + "-journal").c_str(), O_WRONLY | O_CLOEXEC | O_CREAT, 0644);
  if (journal < 0) return;
  posix_fallocate(journal, 0, kBytes);
  close(journal);
}

int Bind(sqlite3_stmt* statement, int index, const Database::Value& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    return sqlite3_bind_int64(statement, index, *integer);
  }
  if (const auto* blob = std::get_if<Database::Blob>(&value)) {
    return sqlite3_bind_blob64(statement, index, blob->bytes.data(), blob->bytes.size(), nullptr);
  }
  const auto text = std::get<std::string_view>(value);
  return sqlite3_bind_text64(statement, index, text.empty() ? "" : text.data(), text.size(),
                             nullptr, SQLITE_UTF8);
}

}  // namespace

int64_t Database::Row::Integer(int column) const {
  return sqlite3_column_int64(statement_, column);
}

std::string_view Database::Row::Bytes(int column) const {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return {bytes, static_cast<size_t>(sqlite3_column_bytes(statement_, column))};
}

absl::StatusOr<std::unique_ptr<Database>> Database::Open(const std::string& path) {
  std::unique_ptr<Database> database(new Database(path));
  // Debian's SQLite would read a name that starts with "file:" as a URI.
  const std::string name = path.starts_with('/') ? path : "./" + path;
  WEFT_RETURN_IF_ERROR(database->Check(sqlite3_open(name.c_str(), &database->connection_)));
  sqlite3_busy_timeout(database->connection_, kLockMilliseconds);
  WEFT_RETURN_IF_ERROR(database->RunScript(kSetUp));
  WEFT_ASSIGN_OR_RETURN(const int64_t tables,
                        database->Integer("SELECT count(*) FROM sqlite_master"));
  if (tables == 0) WEFT_RETURN_IF_ERROR(database->RunScript(kSetUpNewFile));
  ReserveJournal(sqlite3_db_filename(database->connection_, "main"));
  return database;
}

Database::~Database() {
  for (const auto& [sql, statement] : statements_) sqlite3_finalize(statement);
  sqlite3_close(connection_);
}

absl::Status Database::RunScript(const std::string& sql) {
  return Check(sqlite3_exec(connection_, sql.c_str(), nullptr, nullptr, nullptr));
}

absl::Status Database::Run(const char* sql, std::initializer_list<Value> values,
                           const std::function<bool(Row)>& take) {
  sqlite3_stmt*& statement = statements_[sql];
  if (statement == nullptr) {
    WEFT_RETURN_IF_ERROR(Check(sqlite3_prepare_v2(connection_, sql, -1, &statement, nullptr)));
  }
  const absl::Cleanup reset = [&] { sqlite3_reset(statement); };
  int index = 0;
  for (const Value& value : values) WEFT_RETURN_IF_ERROR(Check(Bind(statement, ++index, value)));
  while (true) {
    if (const int code = sqlite3_step(statement); code != SQLITE_ROW) return Check(code);
    if (take && !take(Row(statement))) return absl::OkStatus();
  }
}

absl::StatusOr<int64_t> Database::Integer(const char* sql, std::initializer_list<Value> values) {
  int64_t integer = 0;
  WEFT_RETURN_IF_ERROR(Run(sql, values, [&](Row row) {
    integer = row.Integer(0);
    return false;
  }));
  return integer;
}

absl::Status Database::Transact(absl::FunctionRef<absl::Status()> work) {
  WEFT_RETURN_IF_ERROR(Run("BEGIN"));
  absl::Status status = work();
  if (status.ok()) status = Run("COMMIT");
  // After some errors, SQLite has done this by itself.
  if (!status.ok()) Run("ROLLBACK").IgnoreError();
  return status;
}

int64_t Database::last_inserted() const { return sqlite3_last_insert_rowid(connection_); }
int64_t Database::rows_changed() const { return sqlite3_changes(connection_); }

absl::Status Database::Check(int code) const {
  if (code == SQLITE_OK || code == SQLITE_DONE) return absl::OkStatus();
  const bool is_systems = code == SQLITE_IOERR || code == SQLITE_CANTOPEN;
  const int cause = is_systems ? sqlite3_system_errno(connection_) : 0;
  if (code == SQLITE_FULL || cause == ENOSPC || cause == EDQUOT) {
    return WithDetail(ResourceExhausted("cannot write {}: the disk{} is full", path_,
                                        cause == EDQUOT ? " quota" : ""),
                      Detail::kReason, "disk_full");
  }
  if (code == SQLITE_BUSY) return FailedPrecondition("{} is in use by another process", path_);
  if (cause == ENOSYS || sqlite3_extended_errcode(connection_) == SQLITE_IOERR_LOCK) {
    return FailedPrecondition(
        "cannot lock {}: choose another --state-dir, or mount its file system with locks (for "
        "Lustre, -o flock)",
        path_);
  }
  return DataLoss("{}: {}", path_, cause != 0 ? std::strerror(cause) : sqlite3_errmsg(connection_));
}

}  // namespace weft::jobs

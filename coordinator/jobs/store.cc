// The store's schema, its opening, and the removal of what has been deleted.

#include "coordinator/jobs/store.h"

#include <filesystem>
#include <thread>

#include "base/log.h"
#include "base/status.h"

namespace weft::jobs {
namespace {

constexpr int64_t kApplicationId = 0x57656674;  // "Weft"

// Entry N takes a store from version N to the next. One that has been released never changes.
//
// A row whose id is null cannot be seen: it is still being uploaded, or is being removed.
constexpr const char* kMigrations[] = {R"(
  CREATE TABLE files (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT UNIQUE,
    name TEXT NOT NULL DEFAULT '',
    kind INTEGER NOT NULL DEFAULT 0,
    job INTEGER NOT NULL DEFAULT 0,
    bytes INTEGER NOT NULL DEFAULT 0,
    created INTEGER NOT NULL DEFAULT 0);
  CREATE TABLE chunks (
    file INTEGER NOT NULL,
    start INTEGER NOT NULL,
    bytes BLOB NOT NULL,
    UNIQUE (file, start));
  CREATE TABLE jobs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT UNIQUE,
    is_running INTEGER NOT NULL,
    input TEXT NOT NULL,
    job BLOB NOT NULL);  -- A weft.v1.Job.
  CREATE INDEX running_jobs ON jobs (input) WHERE is_running;
  CREATE TABLE results (
    job INTEGER NOT NULL,
    position INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    json TEXT NOT NULL,
    UNIQUE (job, position));
)"};

void WarnIfNotSwept(const absl::Status& status) {
  if (status.ok() || absl::IsCancelled(status)) return;
  LogWarning("what was deleted takes room until the next start: {}", Message(status));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> Store::Open(const std::string& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return FailedPrecondition("cannot make the folder {}: {}", folder, error.message());
  const std::string path = std::filesystem::path(folder) / "jobs.sqlite";
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Database> database, Database::Open(path));
  std::unique_ptr<Store> store(new Store(std::move(database)));
  WEFT_RETURN_IF_ERROR(store->Migrate(path));

  const std::lock_guard lock(store->mutex_);
  for (const auto& [sql, sweep] :
       {std::pair{"SELECT number FROM files WHERE id IS NULL", &Store::SweepFile},
        {"SELECT number FROM jobs WHERE id IS NULL", &Store::SweepJob}}) {
    WEFT_RETURN_IF_ERROR(store->database_->Run(sql, {}, [&, sweep = sweep](Database::Row row) {
      (*store.*sweep)(row.Integer(0));
      return true;
    }));
  }
  return store;
}

Store::~Store() { is_closing_ = true; }

absl::Status Store::Migrate(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(const int64_t application, database_->Integer("PRAGMA application_id"));
  WEFT_ASSIGN_OR_RETURN(const int64_t version, database_->Integer("PRAGMA user_version"));
  WEFT_ASSIGN_OR_RETURN(const int64_t tables,
                        database_->Integer("SELECT count(*) FROM sqlite_master"));
  if (version < 0 || (tables > 0 && application != kApplicationId)) {
    return FailedPrecondition("{} is not a store of Weft's jobs", path);
  }
  if (version > std::ssize(kMigrations)) {
    return FailedPrecondition("{} has version {}, from a newer Weft; this one reads up to {}", path,
                              version, std::ssize(kMigrations));
  }
  for (int64_t next = version; next < std::ssize(kMigrations); ++next) {
    WEFT_RETURN_IF_ERROR(Write([&] {
      return database_->RunScript(
          fmt::format("{} PRAGMA application_id = {}; PRAGMA user_version = {};", kMigrations[next],
                      kApplicationId, next + 1));
    }));
  }
  return absl::OkStatus();
}

absl::Status Store::Write(absl::FunctionRef<absl::Status()> work) {
  const std::lock_guard lock(mutex_);
  return database_->Transact(work);
}

void Store::SweepFile(int64_t number) {
  sweeper_.Post([this, number] {
    absl::Status status = DeleteAll(
        "DELETE FROM chunks WHERE file = ?1 AND start = (SELECT max(start) FROM chunks WHERE "
        "file = ?1) AND (SELECT id FROM files WHERE number = ?1) IS NULL",
        {number});
    if (status.ok())
      status = DeleteAll("DELETE FROM files WHERE number = ? AND id IS NULL", {number});
    WarnIfNotSwept(status.ok() ? Shrink() : status);
  });
}

void Store::SweepJob(int64_t number) {
  sweeper_.Post([this, number] {
    absl::Status status = DeleteAll(
        "DELETE FROM results WHERE rowid IN (SELECT rowid FROM results WHERE job = ? ORDER BY "
        "position DESC LIMIT 128)",
        {number});
    if (status.ok()) status = DeleteAll("DELETE FROM jobs WHERE number = ?", {number});
    WarnIfNotSwept(status.ok() ? Shrink() : status);
  });
}

absl::Status Store::DeleteAll(const char* sql, std::initializer_list<Database::Value> values) {
  return Repeat([&]() -> absl::StatusOr<int64_t> {
    WEFT_RETURN_IF_ERROR(database_->Run(sql, values));
    return database_->rows_changed();
  });
}

absl::Status Store::Shrink() {
  return Repeat([&]() -> absl::StatusOr<int64_t> {
    WEFT_ASSIGN_OR_RETURN(const int64_t before, database_->Integer("PRAGMA freelist_count"));
    if (before > 0) WEFT_RETURN_IF_ERROR(database_->Run("PRAGMA incremental_vacuum(64)"));
    WEFT_ASSIGN_OR_RETURN(const int64_t after, database_->Integer("PRAGMA freelist_count"));
    return before - after;
  });
}

// In small steps, others get their turns, and the journal stays within the room that it has.
absl::Status Store::Repeat(absl::FunctionRef<absl::StatusOr<int64_t>()> step) {
  for (int64_t changed = 1; changed > 0;
       std::this_thread::sleep_for(std::chrono::microseconds(200))) {
    if (is_closing_) return Cancelled("the store is closing");
    const std::lock_guard lock(mutex_);
    WEFT_ASSIGN_OR_RETURN(changed, step());
  }
  return absl::OkStatus();
}

}  // namespace weft::jobs

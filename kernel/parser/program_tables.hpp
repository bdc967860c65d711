// A hash table for each loaded program.
//
// One table of every state in an epoch would miss the CPU's cache on each lookup. A sequence uses
// one program, whose own table is small enough to stay there.
#pragma once

#include "util/tables.hpp"

namespace formcast {

class ProgramTables {
  public:
    explicit ProgramTables(Pool& pool) : tables_(pool) {}

    // Programs count from 1. Table 0 has what belongs to none.
    Table& operator[](Id program) {
        while (tables_.size() <= program) tables_.add();
        return tables_[program];
    }

  private:
    Arena<Table> tables_;
};

}  // namespace formcast

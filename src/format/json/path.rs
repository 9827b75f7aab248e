pub struct RecordPath;

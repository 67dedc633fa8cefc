//go:build !unix

package linewriter

import "os"

// mayWrite finds nothing wrong, since only a write would tell.
func mayWrite(string) error { return nil }

func currentName(file *os.File) string { return file.Name() }

// Files are not locked, since no process hands over to another here.
func lockedByOther(*os.File) bool { return false }
func unlock(*os.File)             {}

// isDeleted is never so, since an open file cannot be deleted.
func isDeleted(os.FileInfo) bool { return false }

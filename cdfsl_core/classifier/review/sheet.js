// Writing the CSV sheet that `cdfsl_core/data/sheet_rows.py` reads.

/** Returns `text` as a quoted CSV cell that a spreadsheet does not evaluate. */
function formatCell(text, formulaPrefixes) {
  const firstCharacter = text.replace(/^'+/, "")[0];
  const escaped = formulaPrefixes.includes(firstCharacter) ? `'${text}` : text;
  return `"${escaped.replaceAll('"', '""')}"`;
}

/** Saves `table`, an array of rows of strings, as the file `fileName`. */
function downloadSheet(fileName, table, formulaPrefixes) {
  const lines = table.map((row) => row.map((cell) => formatCell(cell, formulaPrefixes)).join(","));
  const text = `\ufeff${lines.join("\r\n")}\r\n`; // Excel needs the byte order mark to read UTF-8

  // Python represents each non-UTF-8 byte of a file name as a lone surrogate. Restore those bytes,
  // which `split` puts at the odd indices.
  const parts = text
    .split(/([\udc80-\udcff])/u)
    .map((part, index) => (index % 2 ? Uint8Array.of(part.charCodeAt(0) - 0xdc00) : part));

  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(parts, { type: "text/csv" }));
  link.download = fileName;
  link.click();
}

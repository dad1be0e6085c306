-- Uses the server through Neovim's own client and prints what it saw as JSON.
-- Arguments: the server's program, a file, a line that has a hover, and the word on it to hover.
local program, file, line, word = arg[1], arg[2], tonumber(arg[3]), arg[4]

local function wait_for(what, condition)
  assert(vim.wait(180000, condition, 20), 'gave up waiting for ' .. what)
end

vim.lsp.config('tensorsight', { cmd = { program, 'lsp' }, filetypes = { 'python' }, root_markers = { '.git' } })
vim.lsp.enable('tensorsight')
vim.cmd('filetype on')
vim.cmd.edit(file)

local client
wait_for('the server', function()
  client = vim.lsp.get_clients({ bufnr = 0 })[1]
  return client and client.initialized
end)
local seen = { hints = {}, diagnostics = {} }

vim.api.nvim_win_set_cursor(0, { line, vim.fn.getline(line):find(word, 1, true) - 1 })
local position = vim.lsp.util.make_position_params(0, client.offset_encoding)
seen.hover = client:request_sync('textDocument/hover', position, 180000, 0).result.contents.value

vim.lsp.inlay_hint.enable(true)
wait_for('hints', function()
  return #vim.lsp.inlay_hint.get({ bufnr = 0 }) > 0
end)
for _, found in ipairs(vim.lsp.inlay_hint.get({ bufnr = 0 })) do
  local hint = found.inlay_hint
  table.insert(seen.hints, { line = hint.position.line + 1, column = hint.position.character, label = hint.label })
end

wait_for('two diagnostics', function()
  return #vim.diagnostic.get(0) >= 2
end)
for _, diagnostic in ipairs(vim.diagnostic.get(0)) do
  table.insert(seen.diagnostics, { line = diagnostic.lnum + 1, message = diagnostic.message })
end

client:exec_cmd({ title = 'Go to First NaN', command = 'tensorsight.showFirstNan' })
wait_for('the jump', function()
  return vim.fn.line('.') ~= line
end)
seen.jumped_to = vim.fn.line('.')

client:stop(true)
io.stdout:write(vim.json.encode(seen))

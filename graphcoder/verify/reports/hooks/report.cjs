// What the hooks of the JavaScript runners share: the focus, and the report's file.
'use strict'
const fs = require('fs')
const path = require('path')

const wish = JSON.parse(fs.readFileSync(path.join(__dirname, 'focus.json'), 'utf8'))
const titles = wish.names.map(name => name.replace(/[\\^$.*+?()[\]{}|/]/g, '\\$&')).join('|')

exports.focus = {
  isNarrow: wish.files.length + wish.names.length > 0,
  hasFile: file => !wish.files.length || wish.files.some(f => path.resolve(file).endsWith('/' + f)),
  hasName: name => !wish.names.length || wish.names.includes(name),
  // It is matched against the suites' titles and the test's. So it may let too many tests
  // through, and its opposite too few, which is why `without` is not used.
  pattern: titles && titles.length < 30000 ? `(^| )(${titles})$` : undefined,
}

// As the other hooks spell it. In `__dirname`, links are resolved.
exports.folder = wish.folder

exports.isInsideRunner = () => (process.env.GRAPHCODER_INSIDE_RUNNER || '').includes(wish.folder)

exports.withoutStack = text => String(text).replace(/\n[ \t]+at [^]*/, '')

// A file that stays empty, and so counts as damaged, unless the run comes to its end.
exports.Report = class {
  constructor() {
    this.file = path.join(__dirname, 'reports', `${Date.now()}000000-${process.pid}.json`)
    this.cwd = process.cwd()
    this.tests = []
    this.outside = process.env.GRAPHCODER_INSIDE_RUNNER || ''
    process.env.GRAPHCODER_INSIDE_RUNNER = this.outside + wish.folder
    this.write('')
  }

  add(file, titles, outcome, errors = []) {
    const name = titles[titles.length - 1] || ''
    if (outcome === 'skipped' && !exports.focus.hasName(name)) return
    const describe = error => (error && error.message ? `${error.name}: ${error.message}` : error)
    const message = errors.map(describe).map(exports.withoutStack).join('\n').slice(0, 4000)
    this.tests.push({ file: file || '', title: titles.join(' > '), name, outcome, message })
  }

  end(tap) {
    process.env.GRAPHCODER_INSIDE_RUNNER = this.outside
    this.write(JSON.stringify({ cwd: this.cwd, tests: this.tests, tap }))
  }

  write(text) {
    try {
      fs.writeFileSync(this.file, text)
    } catch (error) {
      // The tests matter more than their report.
    }
  }
}

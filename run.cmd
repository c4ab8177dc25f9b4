@echo off
rem The Windows form of ./run: sets up everything inside this folder, and then runs one task.
setlocal
cd /d "%~dp0"
set PYTHONUTF8=1
if "%~1"=="" goto usage
if "%~1"=="--help" goto usage

rem uv finds or fetches Python 3.12, and installs the versions in uv.lock into .venv.
if exist .tools\Scripts\uv.exe goto ready
python -m venv .tools || py -3 -m venv .tools || exit /b 1
.tools\Scripts\python -m pip install --quiet "uv>=0.14,<0.15" || exit /b 1

:ready
set uv=.tools\Scripts\uv.exe run --locked --system-certs
rem "shift" leaves the list of all arguments as it was, so the rest are split from it.
set rest=
for /f "tokens=1,*" %%a in ("%*") do set rest=%%b
if "%~1"=="book" goto book
if "%~1"=="test" goto test
%uv% %*
exit /b %errorlevel%

:book
%uv% --no-dev --extra book vibook build %rest%
exit /b %errorlevel%

:test
set OPENBLAS_NUM_THREADS=1
%uv% pytest --numprocesses auto --maxprocesses 8 --dist worksteal %rest%
exit /b %errorlevel%

:usage
echo .\run book [N ...]    build the book, or these chapters, in _build\html
echo .\run test [ARGS]     run the tests; ARGS go to pytest
echo .\run COMMAND ...     run a command in the project's environment
